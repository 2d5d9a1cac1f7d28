import numpy as np
import pytest
import tifffile

from jhough import JhoughError, JhoughWarning, read_dataset, write_hits
from tests.drawn import lay_out, make_hits, write
from tests.io.labels import CSV, TRUTH, contents

pytestmark = pytest.mark.filterwarnings("ignore::jhough.JhoughWarning")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffCells of día 3;;\r\n\r\nX Max;Class;File name;Y Max;X Min;Y Min\r\n;;;;;\r\n"
        "50,5;red\xa0cell;a.png;60;10;20\r\n20; ble\u0301 ;a.png;30;-5;0\r\n;;b.png;;;\r\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,200,100,red cell,10,20,50.5,60\n"
        "a.png,200,100,blé,-5,0,20,30\nb.png,200,100,,,,,\n",
        "image\tname\tx (px)\ty (px)\tw\th\na.png\tred cell\t10\t20\t40.5\t40\n"
        "a.png\tblé\t-5\t0\t25\t30\nb.png\n",
        "path,label,cx,cy,w,h\na,red cell,.15125,.4,.2025,.4\na,blé,.0375,.15,.125,.3\nb",
        'ImageID,LabelName,x1,y1,x2,y2\na,red cell,"50,5",60,10,20\na,blé,-5,0,20,30\nb\n',
        "image,width,height,label,x,y,w,h\na,200,100,red cell,10,20,40.5,40\n"
        "a,200,100,blé,-5,0,25,30\nb,200,100\n",
        "image,label,x0,y0,x1,y1,width,height\na,red cell,10,20,50.5,60,40.5,40\n"
        "a,blé,-5,0,20,30,25,30\nb\n",
        "image,label,x (%),y [%],w%,h_pct\na,red cell,5,20,20.25,40\na,blé,-2.5,0,12.5,30\nb\n",
        "image,label,x (µm),y (µm),x_px,y_px,w,h\na,red cell,1,2,10,20,40.5,40\n"
        "a,blé,1,2,-5,0,25,30\nb\n",
        '"","image","label","xmin","ymin","xmax","ymax","difficult"\n'
        '"1","a","red cell",10,20,50.5,60,NA\n"2","a","blé",-5,0,20,30,NA\n'
        '"3","b",NA,NA,NA,NA,NA,NA',
        CSV.encode("cp1252"),
        CSV.replace(",", "\t").encode("utf-16"),
    ],
    ids=[
        "spreadsheet",
        "with image sizes",
        "tabs",
        "relative centres",
        "backwards, no suffix",
        "image size and box size",
        "corners and box size",
        "percent",
        "microns and pixels",
        "R",
        "cp1252",
        "UTF-16",
    ],
)
def test_csv_columns_are_found_by_name(folder, text):
    assert contents(read_dataset(write(folder / "l.csv", text))) == TRUTH


def test_unknown_class_column_is_not_dropped_silently(folder):
    with pytest.warns(JhoughWarning, match="'sorte'"):
        assert read_dataset(write(folder / "l.csv", CSV.replace("label", "Sorte"))).labels


def test_points_become_boxes_of_the_given_size(folder):
    path = write(folder / "l.csv", "image,X,Y\na.png,30,40\n")
    assert read_dataset(path, size=10)[0].box.tolist() == [[25, 35, 35, 45]]
    assert read_dataset(path, size=(10, 4))[0].box.tolist() == [[25, 38, 35, 42]]
    for size in (None, 0):
        with pytest.raises(JhoughError, match="size"):
            read_dataset(path, size=size)
    with pytest.warns(JhoughWarning, match="size is not used"):
        read_dataset(write(path, CSV), size=10)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"l.csv": "a.png,1,2,3,4"}, "no header"),
        ({"l.csv": "image,x1,y1,x2,y2,x3,y3,x4\na.png,1,2,3,4,5,6,7"}, "only some of the eight"),
        ({"l.csv": "image,x0,y0,x1,y1,corner1_x\na.png,1,2,3,4,5"}, "only some of the eight"),
        ({"l.csv": "image,x,y"}, "lists no images"),
        ({"l.csv": CSV.replace("50.5", "n/a")}, "line 2, xmax: 'n/a' is not a number"),
        ({"l.csv": CSV.replace("50.5", "50,5")}, "line 2: 7 cells"),
        ({"l.csv": CSV.replace("50.5", '"1,300"')}, "line 2: '1,300'.*thousands"),
        ({"l.csv": CSV.replace(",", ";").replace("50.5", "1.300")}, "'1.300'.*thousands"),
        ({"l.csv": CSV.replace("blé", "")}, "line 3: a label is empty"),
        ({"l.csv": b"PK\3\4\0\0"}, "not text.*save it as UTF-8"),
        ({"l.csv": "image,x (µm),y (µm)\na.png,1,2"}, r"x \(µm\), y \(µm\) in µm"),
        ({"l.csv": "image,x_mm,y_mm\na.png,1,2"}, "in mm"),
        ({"l.csv": "image,x,y,w %,h %\na.png,1,2,3,4"}, "only some.*in %"),
        ({"l.csv": "x,y\n3,4"}, "no column named image"),
        ({"a.csv": "foto,x,y\nb.png,3,4"}, "no column named image"),
        ({"l.csv": CSV.replace("50.5", "NA")}, "line 2, xmax: 'NA' is not a number"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(folder, files, cause):
    with pytest.raises(JhoughError, match=cause):
        read_dataset(lay_out(folder, files))


@pytest.mark.parametrize(
    ("name", "text", "box"),
    [
        ("Results", " ,Label,Area,X,Y\n1,a.png:0001-0040,9,30,40", [29, 39, 31, 41]),
        ("Results", " \tLabel\tX\tY\tBX\tBY\tWidth\tHeight\n1\ta\t5\t5\t3\t4\t4\t2", [3, 4, 7, 6]),
        ("a", "index,axis-0,axis-1\n0,39.5,29.5", [29, 39, 31, 41]),
        (
            "a",
            "index,shape-type,vertex-index,axis-0,axis-1\n0,polygon,0,3.5,2.5\n"
            "0,polygon,1,5.5,4.5\n0,polygon,2,4.5,6.5",
            [3, 4, 7, 6],
        ),
    ],
)
def test_tables_of_imagej_and_napari_are_read(folder, name, text, box):
    data = read_dataset(write(folder / f"{name}.csv", text), size=2)
    assert contents(data) == {"a.png": [("object", *box)]}


def test_imagej_table_of_a_calibrated_image_is_refused_with_the_unit(tmp_path):
    scale = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 9), np.uint8), **scale)
    with pytest.raises(JhoughError, match="in micron"):
        read_dataset(write(tmp_path / "l.csv", " ,Label,X,Y\n1,a.tif,3,4"), size=2)
    assert read_dataset(write(tmp_path / "l.csv", " ,Label,X (px),Y (px)\n1,a.tif,3,4"), size=2)


def test_labels_on_the_pages_of_a_stack_are_read(tmp_path):
    stack = np.arange(5, dtype=np.uint8)[:, None, None] * np.ones((8, 9), np.uint8)
    tifffile.imwrite(tmp_path / "s.tif", stack)
    write_hits(tmp_path / "own.csv", {"s.tif[1]": make_hits([1, 2, 5, 6])})
    write(tmp_path / "imagej.csv", " ,Label,X,Y,Slice\n1,s.tif:2,3,4,2")
    write(tmp_path / "napari.csv", "index,axis-0,axis-1,axis-2\n0,1.0,3.5,2.5")
    for name in ("own", "imagej", "napari"):
        (example,) = read_dataset(tmp_path / f"{name}.csv", size=4)
        assert example.name.endswith("s.tif[1]")
        assert (example.image.max(), example.box.tolist()) == (1, [[1, 2, 5, 6]])
    whole = write(tmp_path / "whole.csv", "image,x,y\ns.tif,3,4")
    assert read_dataset(whole, size=4, project="max")[0].image.min() == 4
