import io
import pickle

import h5py
import numpy as np
import openpyxl
import pytest


@pytest.fixture(scope="session")
def workbook():
    """The bytes of an .xlsx file, from each sheet's rows."""

    def workbook(*sheets):
        book = openpyxl.Workbook(write_only=True)
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        book.save(stream := io.BytesIO())
        return stream.getvalue()

    return workbook


@pytest.fixture(scope="session")
def pandas_table():
    """The bytes of an .h5 file, laid out as `DataFrame.to_hdf(format="table")` lays it out."""

    def pandas_table(labels, values):
        rows = np.zeros(len(values), [("index", "i8"), ("values_block_0", "f8", len(values[0]))])
        rows["index"], rows["values_block_0"] = range(len(values)), values
        with h5py.File(stream := io.BytesIO(), "w") as store:
            store["df/table"] = rows
            store["df"].attrs["pandas_type"] = np.bytes_("frame_table")
            store["df/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(labels, 0))
        return stream.getvalue()

    return pandas_table


@pytest.fixture(scope="session")
def samples():
    """For each format, a file in which `select` is at (30, 40) in frame 0 and (32.5, 44) in 1."""
    return {
        "otb": ("20,35,20,10\n22.5,39,20,10\n", None),
        "vot": ("30,30,40,40,30,50,20,40\n32.5,34,42.5,44,32.5,54,22.5,44\n", None),
        "mot": ("1,7,20,35,20,10,1,1,1\n1,8,5,5,9,9,1,1,1\n2,7,22.5,39,20,10,1,1,1\n", 7),
        "bare": ("30,40\n32.5,44\n", None),
        "table": ("Y,id,Frame,X\n40,a,0,30\n9,b,0,9\n44,a,1,32.5\n", "a"),
        "deeplabcut": (
            "scorer,net,net,net,net,net,net\nindividuals,m1,m1,m1,m2,m2,m2\n"
            "bodyparts,snout,snout,snout,snout,snout,snout\ncoords,x,y,likelihood,x,y,likelihood\n"
            "0,,,,30,40,0.9\n1,5,6,0.7,32.5,44,0.8\n",
            "m2",
        ),
        "sleap": (
            "track,frame_idx,instance.score,tail.y,tail.x,tail.score,head.x,head.y,head.score\n"
            "fly,0,0.9,40,30,0.9,1,2,0.9\nbee,0,0.9,4,3,0.9,1,2,0.9\nfly,1,nan,44,32.5,,,,\n",
            "fly/tail",
        ),
        "dltdv": (
            "pt1_cam1_U,pt1_cam1_V,pt2_cam1_U,pt2_cam1_V\nNaN,NaN,30,40\n1,2,32.5,44\n",
            "pt2",
        ),
        "trackmate": (
            "LABEL,TRACK_ID,POSITION_X,POSITION_Y,FRAME\nLabel,Track ID,X,Y,Frame\n"
            "Label,Track ID,X,Y,Frame\n,,(pixel),(pixel),\nID1,0,30,40,0\nID5,,9,9,0\n"
            "ID2,0,32.5,44,1\n",
            None,
        ),
        "imagej": (
            " ,Track n°,Slice n°,X,Y,Distance,Velocity,Pixel Value\n1,1,1,30,40,-1,-1,80\n"
            "2,1,2,32.5,44,0.6,0.3,82\n3,2,1,9,9,-1,-1,70\n",
            1,
        ),
        "antiuav": ('{"exist": [1, 1], "gt_rect": [[20, 35, 20, 10], [22.5, 39, 20, 10]]}', None),
        "cvat": (
            '<?xml version="1.0" encoding="utf-8"?>\n<annotations><track id="3" label="Möwe">\n'
            '<box frame="0" outside="0" xtl="20" ytl="35" xbr="40" ybr="45"/>\n'
            '<points frame="1" outside="0" points="32.5,44"/>\n'
            '<box frame="2" outside="1" xtl="1" ytl="1" xbr="2" ybr="2"/>\n</track></annotations>',
            "möwe",
        ),
    }
