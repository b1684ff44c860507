"""Machine parts rendered offline. Import `rendered_parts_dataset_builder` to register them."""
