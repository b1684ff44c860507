"""Parts from CAD files: meshes, their renders, and what photos tell of the scene."""
