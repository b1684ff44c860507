"""A user's own photos. Import `image_folder_dataset_builder` to register them with TFDS."""
