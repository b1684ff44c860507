"""Parts from CAD files: meshes, their renders, and what photos tell of the scene.

    meshes = cad.read_folder("cad")
    for mesh, renders in zip(meshes, cad.render(meshes, cad.Scene(pixels_per_mm=(7, 8)))):
        renders[0].image.save(f"{mesh.name}.png")

Only `cad_dataset_builder` imports TensorFlow.
"""

from sip17_tfds.cad.compositing import Render
from sip17_tfds.cad.estimating import Estimate, estimate
from sip17_tfds.cad.meshes import Mesh, check_units, read_folder, read_mesh
from sip17_tfds.cad.rendering import render
from sip17_tfds.cad.scene import Framing, Scene

__all__ = [
    "Estimate",
    "Framing",
    "Mesh",
    "Render",
    "Scene",
    "check_units",
    "estimate",
    "read_folder",
    "read_mesh",
    "render",
]
