"""A reader for each way of labelling images. `image_folder.layout` chooses among them."""
