"""CAD files are read into millimetres and come to rest as solids do. The tests make them all."""

import shutil
import sys
import zipfile

import numpy as np
import pytest
import trimesh

from sip17_tfds import DataError, cad
from sip17_tfds.cad import meshes

BOX = trimesh.creation.box((30, 20, 10))


def as_step(body, prefix):
    """Returns a faceted solid as a STEP file, whose unit is a metre with that prefix."""
    lines = []

    def add(entity):
        lines.append(f"#{len(lines) + 1}={entity};")
        return f"#{len(lines)}"

    def triple(kind, values):
        return add(f"{kind}('',({','.join(f'{value:.6f}' for value in values)}))")

    points, faces = [triple("CARTESIAN_POINT", vertex) for vertex in body.vertices], []
    for face, normal in zip(body.faces, body.face_normals, strict=True):
        loop = add(f"POLY_LOOP('',({','.join(points[i] for i in face)}))")
        axis = add(f"AXIS2_PLACEMENT_3D('',{points[face[0]]},{triple('DIRECTION', normal)},$)")
        bound, plane = add(f"FACE_OUTER_BOUND('',{loop},.T.)"), add(f"PLANE('',{axis})")
        faces.append(add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add(f"CLOSED_SHELL('',({','.join(faces)}))")
    solid = add(f"FACETED_BREP('',{shell})")
    unit = add(f"(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.{prefix}.,.METRE.))")
    space = add(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))"
        "REPRESENTATION_CONTEXT('',''))"
    )
    shape = add(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{space})")
    use = add("APPLICATION_CONTEXT('')")
    field = add(f"PRODUCT_CONTEXT('',{use},'')")
    product = add(f"PRODUCT('part','part','',({field}))")
    version = add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    stage = add(f"PRODUCT_DEFINITION_CONTEXT('part definition',{use},'design')")
    definition = add(f"PRODUCT_DEFINITION('','',{version},{stage})")
    defined = add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
    add(f"SHAPE_DEFINITION_REPRESENTATION({defined},{shape})")
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');"
    header += "FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    data = "\n".join(lines)
    return f"ISO-10303-21;\nHEADER;\n{header}\nENDSEC;\nDATA;\n{data}\nENDSEC;\nEND-ISO-10303-21;\n"


def write_3mf(path, body, unit):
    body.export(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents.replace(b'"millimeter"', f'"{unit}"'.encode()))


def mesh_of(body, tmp_path):
    body.export(tmp_path / "part.ply")
    return cad.read_mesh(tmp_path / "part.ply")


def test_every_format_gives_the_same_box_in_millimetres(tmp_path):
    for name in ("a.stl", "b.OBJ", "c.ply", "d.3mf"):
        BOX.export(tmp_path / name)
    (tmp_path / "e.stl").write_text(BOX.export(file_type="stl_ascii"))
    (tmp_path / "f.obj").write_bytes(
        b"# Gr\xf6\xdfe\nmtllib x.mtl\n" + (tmp_path / "b.OBJ").read_bytes()
    )
    write_3mf(tmp_path / "g.3mf", BOX.copy().apply_scale(1 / 25.4), "inch")
    (tmp_path / "h.step").write_text(as_step(BOX, "MILLI"))
    (tmp_path / "i.stp").write_text(as_step(BOX.copy().apply_scale(0.1), "CENTI"))
    (tmp_path / "j.stl").write_bytes(STL + b"\r\n")
    (tmp_path / "k.stl").write_bytes(b"solid".ljust(80) + bytes(4) + STL[84:])
    for other in ("notes.txt", "._a.stl"):
        (tmp_path / other).write_text("no mesh")
    found = cad.read_folder(tmp_path)
    assert [mesh.name for mesh in found] == list("abcdefghijk")
    np.testing.assert_allclose([mesh.size for mesh in found], [(30, 20, 10)] * 11, rtol=1e-4)


def test_the_bodies_of_an_assembly_keep_their_places(tmp_path):
    scene = trimesh.Scene()
    for x in (0, 50):
        scene.add_geometry(BOX, transform=trimesh.transformations.translation_matrix((x, 0, 0)))
    scene.export(tmp_path / "pair.3mf")
    assert cad.read_mesh(tmp_path / "pair.3mf").size == pytest.approx((80, 20, 10))


STL = BOX.export(file_type="stl")
BAD = {
    **{f"empty{suffix}": b"" for suffix in meshes.SUFFIXES},
    **{f"noise{suffix}": np.random.default_rng(0).bytes(999) for suffix in meshes.SUFFIXES[:-1]},
    "cut.stl": STL[:-70],
    "cut.ply": BOX.export(file_type="ply")[:-70],
    "cut.3mf": BOX.export(file_type="3mf")[:-70],
    "cut.step": as_step(BOX, "MILLI").encode()[:900],
    "hollow.stl": b"solid nothing\nendsolid nothing\n",
    "points.obj": b"v 0 0 0\nv 9 0 0\nv 0 9 0\n",
    "line.obj": b"v 0 0 0\nv 9 0 0\nv 5 0 0\nf 1 2 3\n",
    "dot.obj": b"v 1 1 1\nv 1 1 1\nv 1 1 1\nf 1 2 3\n",
    "beyond.obj": b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 7\n",
    "nan.stl": STL[:96] + np.float32("nan").tobytes() + STL[100:],
    "metres.stl": BOX.copy().apply_scale(1e-3).export(file_type="stl"),
    "inches.stl": BOX.copy().apply_scale(1 / 25.4).export(file_type="stl"),
    "microns.stl": BOX.copy().apply_scale(1e3).export(file_type="stl"),
    "bolt.obj": BOX.export(file_type="obj").encode(),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_one_line_that_names_it(cad_folder, tmp_path, name, capfd, caplog):
    shutil.copytree(cad_folder, tmp_path / "cad")
    (tmp_path / "cad" / name).write_bytes(BAD[name])
    with pytest.raises(DataError, match=name) as error:
        cad.read_folder(tmp_path / "cad")
    assert "\n" not in str(error.value) and "; " in str(error.value)
    assert capfd.readouterr() == ("", "") and not caplog.text


def test_parts_of_very_different_size_pass_and_a_stated_unit_is_believed(tmp_path):
    for side in (5, 60, 400):
        BOX.copy().apply_scale(side / 30).export(tmp_path / f"{side}.stl")
    BOX.copy().apply_scale(1 / 30).export(tmp_path / "tiny.3mf")
    assert len(cad.read_folder(tmp_path)) == 4


def test_a_part_in_a_format_that_is_not_read_is_named(cad_folder, tmp_path, caplog):
    shutil.copytree(cad_folder, tmp_path / "cad")
    for name in ("Gear.IGS", "Bolt.sldprt", "notes.txt", "colours.mtl", "view.png"):
        (tmp_path / "cad" / name).write_text("S      1")
    assert len(cad.read_folder(tmp_path)) == 5
    assert "Left out 'Gear.IGS' in" in caplog.text


@pytest.mark.parametrize(
    ("scale", "doubt"),
    [(0.1, "3 mm long"), (10, "300 mm long"), (25.4, "762 mm long"), ((1, 1, 0), "thickness")],
)
def test_a_doubtful_mesh_is_named_and_not_the_others(cad_folder, tmp_path, scale, doubt):
    shutil.copytree(cad_folder, tmp_path / "cad")
    assert not cad.estimate(cad.read_folder(tmp_path)).doubts
    trimesh.Trimesh(BOX.vertices * scale, BOX.faces).export(tmp_path / "odd.stl")
    (line,) = cad.estimate(cad.read_folder(tmp_path)).doubts
    assert line.startswith("'odd.stl' ") and doubt in line


def test_linux_on_arm_is_told_why_it_cannot_render(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setitem(sys.modules, "embreex.rtcore_scene", None)
    with pytest.raises(DataError, match="cannot be rendered on Linux ARM64"):
        list(cad.render([mesh_of(BOX, tmp_path)], cad.Scene((3, 3)), 1))


@pytest.mark.parametrize(("limit", "value"), [("MAX_TRIANGLES", 11), ("MAX_BYTES", 200)])
@pytest.mark.parametrize("name", ["box.stl", "box.obj", "box.3mf"])
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, value):
    BOX.export(tmp_path / name)
    monkeypatch.setattr(meshes, limit, value)
    with pytest.raises(DataError, match=f"{name} .* over the limit"):
        cad.read_folder(tmp_path)


def test_a_step_file_that_takes_too_long_is_given_up(tmp_path, monkeypatch):
    (tmp_path / "box.step").write_text(as_step(BOX, "MILLI"))
    monkeypatch.setattr(meshes, "MAX_STEP_SECONDS", 0)
    with pytest.raises(DataError, match=r"box\.step takes over"):
        cad.read_folder(tmp_path)


def test_a_folder_without_meshes_and_a_missing_extra_say_what_to_do(
    cad_folder, tmp_path, monkeypatch
):
    with pytest.raises(DataError, match="holds no CAD file"):
        cad.read_folder(tmp_path)
    with pytest.raises(DataError, match="does not exist"):
        cad.read_folder(tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(DataError, match=r"trimesh.*requirements-cad\.txt"):
        cad.read_folder(cad_folder)


def test_a_box_rests_on_its_six_faces_by_solid_angle_over_height(tmp_path):
    poses = mesh_of(BOX, tmp_path).poses
    half = np.array([15, 10, 5])
    weights = np.arctan(half.prod() / half**2 / np.linalg.norm(half)) / half
    np.testing.assert_allclose(abs(poses.down), np.eye(3)[[2, 2, 1, 1, 0, 0]], atol=1e-3)
    expected = (weights / weights.sum() / 2)[[2, 2, 1, 1, 0, 0]]
    np.testing.assert_allclose(poses.probability, expected, atol=1e-3)


def test_a_leaning_prism_never_stands_on_an_end(tmp_path):
    sheared = trimesh.creation.box((5, 5, 30))
    sheared.vertices += sheared.vertices[:, 2:] * [0.5, 0, 0]
    assert abs(mesh_of(sheared, tmp_path).poses.down[:, 2]).max() < 0.5


def test_a_cone_balances_about_a_quarter_of_its_height(cad_folder):
    cone = cad.read_mesh(cad_folder / "Cone.stl")
    assert cone.triangles[..., 2].min() == pytest.approx(-14 / 4, abs=0.01)


@pytest.mark.parametrize("faces", [BOX.faces[2:], BOX.faces[:2], BOX.faces[:1], BOX.faces[:, ::-1]])
def test_a_mesh_that_is_open_flat_or_inside_out_renders(tmp_path, faces):
    mesh = mesh_of(trimesh.Trimesh(BOX.vertices, faces), tmp_path)
    (renders,) = cad.render([mesh], cad.Scene((3, 3), (0, 20)), 4)
    assert min(each.silhouette.sum() for each in renders) > 100


def test_a_fine_mesh_is_thinned_and_still_looks_the_same(tmp_path):
    scene = cad.Scene((4, 4), belts=(np.full((1, 1, 3), 200, np.uint8),))
    fine = mesh_of(trimesh.creation.torus(12, 3, 600, 150), tmp_path)
    coarse = mesh_of(trimesh.creation.torus(12, 3, 96, 32), tmp_path)
    assert fine.triangle_count == 180_000 > 2 * len(fine.triangles)
    looks = [
        np.mean([(r.silhouette.sum(), np.asarray(r.image)[r.silhouette].mean()) for r in each], 0)
        for each in cad.render([fine, coarse], scene, 4)
    ]
    np.testing.assert_allclose(*looks, rtol=0.04)
