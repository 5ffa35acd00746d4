import numpy as np
import pytest

from fbno_problem import Ball, InputError, read_points

POINTS = np.array([[0.1, 0.2, 0.3], [0, 0, -1]])


def points_in(tmp_path, text, dimension=3, radius=1):
    file = tmp_path / "points.csv"
    file.write_bytes(text.encode())
    return read_points(file, Ball(radius=radius, dimension=dimension)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.1,0.2,0.3\n0,0,-1",
        "\ufeffx,y,z\r\n0.1,0.2,0.3\r\n\r\n0,0,-1\r\n,,\r\n",
        '# from a probe\n"X (m)", "Y (m)", "Z (m)"\n"0.1", 2e-1, .3,\n0, 0, \N{MINUS SIGN}1\n',
        "z,x,y\n0.3,0.1,0.2\n-1,0,0\n",
        "# y is up\n#\n# on the curve y = x^2\n0.1\t0.2\t0.3\n# 0.3,0.2,0.1\n0 0  -1\n",
        '"Points:0","Points:1","Points:2"\n0.1,0.2,0.3\n0,0,-1',
        ",x,y,z\n0,0.1,0.2,0.3\n1,0.0,0.0,-1.0\n",
        ",0,1,2\n0,0.1,0.2,0.3\n1,0.0,0.0,-1.0\n",
        "0,1,2\n0.1,0.2,0.3\n0.0,0.0,-1.0\n",
    ],
)
def test_points_files_as_people_save_them(tmp_path, text):
    assert points_in(tmp_path, text) == POINTS.tolist()


@pytest.mark.parametrize(
    "header",
    ["# y,x", "#y,x", "# y x", "y (m),x (m)", "# Y [m] X [m]", "y_m,x_m", "py,px", "x2,x1", "# y,x\n# run 3"],
)
def test_named_columns_come_in_any_order(tmp_path, header):
    assert points_in(tmp_path, f"{header}\n0.2,0.1\n", 2) == [[0.1, 0.2]]


@pytest.mark.parametrize("comment", ["", "# "])
@pytest.mark.parametrize(
    ("header", "dimension"),
    [
        ("r,theta", 2),
        ("x,y,u", 2),
        ("x,y,z", 2),
        ("x (m),y (mm)", 2),
        ("x,y,u", 3),
        ("r,theta,z", 3),
        ("x y heat", 3),
    ],
)
def test_columns_that_are_not_the_coordinates_are_refused(tmp_path, comment, header, dimension):
    with pytest.raises(InputError, match=f"does not name the {dimension} coordinates"):
        points_in(tmp_path, f"{comment}{header}\n{'0.1,' * dimension}\n", dimension)


@pytest.mark.parametrize("text", ["x,y\n0,1\n0.5,0", "# x y\n0 1\n0.5 0", "0, 1\n0.5, 0", "0.0,1.0\n0.5,0"])
def test_a_first_point_that_pandas_cannot_have_written_is_kept(tmp_path, text):
    assert points_in(tmp_path, text, 2) == [[0, 1], [0.5, 0]]
    assert points_in(tmp_path, "0,1\n", 2) == [[0, 1]]


@pytest.mark.parametrize(("text", "dimension"), [("0,1\n0.5,0.5\n", 2), ("0,1,2\n0.5,0.5,0.5\n", 3)])
def test_pandas_header_never_passes_for_a_point(tmp_path, text, dimension):
    with pytest.raises(InputError, match=r"may be pandas' header or a point\. If it is a header, write x,y"):
        points_in(tmp_path, text, dimension, radius=3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,1;0,2;0,3\n", "line 1.*points for decimals"),
        ("My points\nx,y,z\n0,0,0\n", "My.points.*no title"),
        ("0.1,O.2,0.3\n0,0,0\n", "line 1"),
        (",0.2,0.3\n0,0,0\n", "line 1"),
        ("0,0,0\n0,0\n", "line 2"),
        ("x,y,z\n#DIV/0!,0,0\n0,0,0\n", "line 2"),
        ("#N/A,0,0\n0,0,0\n", "line 1"),
        ('0,0,0\n# a, "b\n0,0,1\n', "line 2.*quotation"),
        (",x,y\n0,0.1,0.2\n", "does not name the 3"),
        ("# the columns are z, y, x\n0,0,1\n", "does not name the 3"),
        ("x,y,z\n", "holds no points"),
        ("0,0,0\n0,2,0\n", r"point 2, \(0, 2, 0\), is outside"),
    ],
)
def test_unclear_points_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        points_in(tmp_path, text)


@pytest.mark.parametrize("name", ["points.txt", "points.csv"])
def test_what_savetxt_writes_is_read(tmp_path, name):
    for header, columns in (("", [0, 1, 2]), ("z x y", [2, 0, 1])):
        np.savetxt(tmp_path / name, POINTS[:, columns], header=header)
        assert read_points(tmp_path / name, Ball(radius=1)).tolist() == POINTS.tolist()


def test_what_save_writes_is_read(tmp_path):
    for array in (POINTS, np.asfortranarray(POINTS), np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")):
        np.save(tmp_path / "points.npy", array)
        assert read_points(tmp_path / "points.npy", Ball(radius=1)).tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (POINTS.astype(object), "not an array of numbers"),
        (POINTS * 1j, "must be real"),
        (POINTS.T, "needs 3 coordinates"),
        (POINTS[None], "reshape"),
        (POINTS[:0], "holds no points"),
    ],
)
def test_other_arrays_are_refused(tmp_path, array, cause):
    np.save(tmp_path / "points.npy", array)
    with pytest.raises(InputError, match=cause):
        read_points(tmp_path / "points.npy", Ball(radius=1))


@pytest.mark.parametrize("kept", [0, 40, -8])
def test_an_array_that_was_cut_short_is_refused(tmp_path, kept):
    np.save(file := tmp_path / "points.npy", POINTS)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="not an array of numbers"):
        read_points(file, Ball(radius=1))


@pytest.mark.parametrize(
    "header", ["r/m, theta/rad", "r_m theta_rad", "columns: pos_y, pos_x", "y/m x/mm", "1: y  2: x"]
)
def test_a_comment_that_names_other_columns_is_refused(tmp_path, header):
    np.savetxt(tmp_path / "points.txt", [[0.1, 0.2]], header=header)
    with pytest.raises(InputError, match="does not name the 2 coordinates"):
        read_points(tmp_path / "points.txt", Ball(radius=1, dimension=2))
