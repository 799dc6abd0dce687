import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dragonfly_env import InputError
from dragonfly_env.footage.tracks import file, read_track


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n30,40\n32,44\n",
        'frame,X [px],Y [px],note\n-,-,-,-\n0,30,40,a\n1,32,44,"b,\nc"\n',
        ",x,y\n0,30,40\n1,32,44\n",
        "id,frame,x,y,label\n1,0,30,40,rests\n2,1,32,44,flies\n",
        "x,y,width,height\n25,35,10,10\n27,39,10,10\n",
        "center_x,center_y,w,h\n30,40,10,10\n32,44,10,10\n",
        "xmin,ymin,xmax,ymax\n25,35,35,45\n27,39,37,49\n",
        "bb_left,bb_top,bb_width,bb_height\n25,35,10,10\n27,39,10,10\n",
        "X,Y,BX,BY,Width,Height\n31,41,25,35,10,10\n33,45,27,39,10,10\n",
        "XHEAD,YHEAD\n30,40\n32,44\n",
        "xpixels,ypixels,yellow\n30,40,1\n32,44,0\n",
        "x_head,y_head\n30,40\n32,44\n",
        "# frame,y,x,score\n0.0e+00 4.0e+01 3.0e+01 1\n1.0e+00 4.4e+01 3.2e+01 1\n",
        "#frame,y,x,score\n0,40,30,1\n1,44,32,1\n",
        "# y x\n40 30\n44 32\n",
        "  x     y\n 30    40\n 32    44\n",
        "sep=;\nx;y\n３０;40\n32;44\n",
        "fps,30\nsize,200,100\nx,y\n30,40\n32,44\n",
        "25 35 10 10\n27\t39\t10\t10\n",
        "0,30,40\n1,32,44\n",
        "x\ty\tnote\n30\t40\tsaw 1000 of 2000\n32\t44\tbird 2\n",
        "x,y,note\n30,40,saw 1000 of 2000 birds\n32,44,\n",
        "1,25,35,10,10\n2,27,39,10,10\n",
        "filename,width,height,xmin,ymin,xmax,ymax\n9.jpg,200,100,25,35,35,45\n"
        "10.jpg,200,100,27,39,37,49\n",
        "center_x_px,center_y_px,width_px,height_px\n30,40,10,10\n32,44,10,10\n",
        "bbox_center_x,bbox_center_y,bbox_width,bbox_height\n30,40,10,10\n32,44,10,10\n",
        "x_mid,y_mid,w,h\n30,40,10,10\n32,44,10,10\n",
        "x (center),y (center),w,h\n30,40,10,10\n32,44,10,10\n",
        "roi_x,roi_y,roi_w,roi_h\n25,35,10,10\n27,39,10,10\n",
        "x_pixels,y_pixels,width_pixels,height_pixels\n25,35,10,10\n27,39,10,10\n",
        "drone_x,drone_y,drone_w,drone_h\n25,35,10,10\n27,39,10,10\n",
        "headX,headY,width,height\n30,40,10,10\n32,44,10,10\n",
        "x (in pixels),y (in pixels)\n30,40\n32,44\n",
        "x_cm,y_cm,x_px,y_px\n3,4,30,40\n3.2,4.4,32,44\n",
        "video_frame,x,y\n1,32,44\n0,30,40\n",
        "f,x,y\n1,32,44\n0,30,40\n",
        "x,y,F\n30,40,7\n32,44,5\n",
        "head_x,head_y,head_width\n30,40,7\n32,44,5\n",
        "image_id,x,y\n1,32,44\n0,30,40\n",
        "file,x,y\nclip.mp4,30,40\nclip.mp4,32,44\n",
        "time;x;y\n0,25;30;40\n0,5;32;44\n",
        "time,x,y\n0:59.9,30,40\n1:00.0,32,44\n",
    ],
)
def test_layouts_of_a_plain_table(text, load):
    assert load(text, 2).targets.tolist() == [[30, 40], [32, 44]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1.234,5;7\n1.300;8", [1234.5, 1300]),
        ("1\u00a0234,5;7\n9;8", [1234.5, 9]),
        ("1,234.5;7\n1,300;8", [1234.5, 1300]),
        ("1,234;7,5\n9;8", [1.234, 9]),
        ("1.234;7.5\n900;8", [1.234, 900]),
        ("451,125;338,000\n9,250;8,000", [451.125, 9.25]),
        ("−3;7\n(4);8", [-3, -4]),
        ("n/a;7\n#N/A;8", [np.nan, np.nan]),
    ],
)
def test_numbers_as_each_country_writes_them(rows, expected, save):
    assert_array_equal(read_track(save(f"x;y\n{rows}\n")).track.points[:, 0], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows of data"),
        ("Flight 3\n", "no rows of numbers"),
        ("x;y\n998;7\n1.002;8\n", r"line 3: '1.002' may be thousands or a decimal"),
        ('x,y\n998,7\n"1,002",8\n', r"line 3: '1,002' may be thousands or a decimal"),
        ("x,y\n1,2\nabout 3,4\n", r"line 3: 'about 3' is not a number"),
        ("x,y\n#DIV/0!,#DIV/0!\n3,4\n", r"line 2: '#DIV/0!' is not a number"),
        ("x,y\nlost,lost\n3,4\n", r"line 2: 'lost' is not a number"),
        ("x,y\n1,2\n1e30,4\n", r"\(1e\+30, 4\) or its box is too large"),
        ("frame,x,y\n0,10,5,20,5\n", "line 2: 5 cells where 3 belong"),
        ("frame,x,y\n0,10,20\n1,11\n", "line 3: 2 cells where 3 belong"),
        ("10,20,5,5\n10;20;5;5\n11,20,5,5\n", "line 2: '10;20;5;5' is not a number"),
        ("x (px) y (px) z\n1 2 3\n", "line 2: 3 cells where 5 belong"),
        ('frame,x,y,note\n0,1,2,"a\n1,3,4,b\n', "stray quote"),
        ("frame,x,y\n0.5,1,2\n", r"line 2: '0.5' is not a frame number"),
        ("frame,x,y\n,1,2\n", r"line 2: '' is not a frame number"),
        ("x,y,x,y\n1,2,3,4\n", "at most once"),
        ("x,y,w\n1,2,3\n", "both w and h or neither"),
        ("row,col\n1,2\n", "no columns are named x and y among 'row, col'"),
        ("# t,row,col,size\n5,10,20,3\n", "no columns are named x and y"),
        ("30.5,40,9,9,0.9,3\n28.5,44,9,9,0.8,3\n", "rows of 6 numbers"),
        ("".join(f"{i},50,60,0.9\n" for i in range(30, 39)), "looks like a confidence"),
        ("30,40,0.9\n28,44,0.8\n", "rows of 3 numbers"),
        ("".join(f"{i},50,60,0.9\n" for i in range(9)), "looks like a frame number"),
        ("".join(f"{i},{i},{i + 9},{i + 9}\n" for i in range(5, 50, 5)), "two corners"),
        ("head.x,head.y,tail.x,tail.y\n1,2,3,4\n", "select=: 'head', 'tail'"),
        ("frame,track,x,y\n0,1,5,5\n1,1,5,5\n2,2,9,9\n", "select=: '1', '2'"),
        ("frame,name,x,y\n0,a,5,5\n0,b,9,9\n", "select=: 'a', 'b'"),
        ("frame,tracker_id,x,y\n0,1,5,5\n1,1,5,5\n2,2,9,9\n", "select=: '1', '2'"),
        ("frame,Fish ID,x,y\n0,1,5,5\n1,1,5,5\n2,2,9,9\n", "select=: '1', '2'"),
        ("time,x,y\n0.2,5,5\n0.1,6,6\n", "line 3: 'time' goes backward"),
        ("t,x,y\n0,5,5\n0,6,6\n1,5,5\n", "line 3: 't' repeats"),
        ("file,x,y\nimg10.png,5,5\nimg2.png,6,6\n", "line 3: 'file' goes backward"),
        (",x,y\n1,5,5\n0,6,6\n", "line 3: 'column 1' goes backward"),
        ("x1,y1,x2,y2\n5,5,9,9\n8,8,6,9\n", "line 3: the box's second corner"),
        ("x1,y1,x2,y2,x3,y3\n1,2,3,4,5,6\n", "select=: '1', '2', '3'"),
        ("".join(f"{i},1,50,60\n" for i in range(100, 200)), "looks like a frame number"),
        ("".join(f"{i},{5 * i},{5 * i},{5 * i + 9},{5 * i + 9}\n" for i in range(9)), "corners"),
        ("".join(f"{i},1,50,60,0.9\n" for i in range(9)), "looks like a confidence"),
        (b"\0\0\0\x18ftypmp42", "swapped"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, message, save):
    with pytest.raises(InputError, match=message):
        read_track(save(text))


@pytest.mark.parametrize(
    "name", ["{}_mm", "pos_{}_mm", "head_{}_cm", "{} in mm", "{}_microns", "{}/m", "{}（norm）"]
)
def test_a_unit_is_found_anywhere_in_a_columns_name(name, load):
    text = f"{name.format('x')},{name.format('y')}\n15,20\n16,22\n"
    with pytest.raises(InputError, match="not in pixels"):
        load(text, 2)
    assert load(text, 2, scale=2, y_axis="down").targets.tolist() == [[30, 40], [32, 44]]


@pytest.mark.parametrize("name", ["Slice", "frame (1-based)"])
def test_a_header_may_say_that_frames_count_from_1(name, load):
    assert load(f"{name},X,Y\n3,30,40\n4,32,44\n", 10).frame_numbers.tolist() == [2, 3]


def test_each_part_has_its_own_confidence(save):
    path = save("left-ear_x,left-ear_y,left-ear_score,tail_x,tail_y,tail_score\n1,2,0.5,3,4,0.9\n")
    assert read_track(path, select="left-ear").track.confidence.tolist() == [0.5]
    assert read_track(path, select="tail").track.confidence.tolist() == [0.9]


def test_an_images_size_is_not_taken_for_a_boxs(load):
    with pytest.raises(InputError, match=r"every box .* is 200×100, as the video is"):
        load("width,height,x,y\n200,100,30,40\n200,100,32,44\n", 2)


def test_a_column_of_times_is_said_to_be_ignored(load):
    assert "'time' is ignored" in load("time,x,y\n0,30,40\n0.1,32,44\n", 2).notes[0]


@pytest.mark.parametrize("options", [{}, {"frame_offset": 0}, {"frame_offset": 2}], ids=str)
@pytest.mark.parametrize("name", ["t", "Bild", "step"])
def test_rows_are_not_taken_for_frames_beside_a_column_that_may_number_them(name, options, load):
    text = f"{name},x,y\n" + "".join(f"{frame},{30 + frame},40\n" for frame in (0, 3, 6))
    with pytest.raises(InputError, match=f"give columns={{'frame': '{name}'}}") as refusal:
        load(text, 9, **options)
    assert "frame_offset" not in str(refusal.value)
    task = load(text, 9, columns={"frame": name}, frame_stride=3)
    assert (task.targets[:, 0] - task.frame_numbers).tolist() == [30] * 3


def test_a_time_is_asked_about_and_a_row_counter_is_not(load):
    text = "Zeit,x,y\n0.1,30,40\n0.133,32,44\n"
    with pytest.raises(InputError, match=r"'Zeit' rises.*columns={'frame': None} and frame_off"):
        load(text, 6, frame_offset=3)
    assert load(text, 6, frame_offset=3, columns={"frame": None}).frame_numbers[0] == 3
    assert load(",x,y\n0,30,40\n1,32,44\n", 6, frame_offset=3).frame_numbers[0] == 3


def test_a_remark_beside_a_workbooks_table_is_ignored(workbook, save):
    sheet = [["x", "y"], [1, 2], [3, 4, None, "mean", 2]]
    assert read_track(save(workbook(sheet))).track.points.tolist() == [[1, 2], [3, 4]]


def test_a_workbook_is_read_from_its_first_sheet_of_numbers(workbook, save):
    sheet = [["Flight 3"], [], [None, "x", "y", "note"], [None, 1.5, 2], [None, 3, 4, "ok"]]
    track = read_track(save(workbook([["Read me"]], sheet))).track
    assert track.points.tolist() == [[1.5, 2], [3, 4]]
    assert track.notes == ("Sheet 'Sheet1' was read, of 2.",)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_LINE_CHARACTERS"])
def test_a_file_past_a_limit_is_refused(limit, save, monkeypatch):
    monkeypatch.setattr(file, limit, 5)
    with pytest.raises(InputError, match="limit of 5 "):
        read_track(save("10,20\n" * 6))


def test_a_workbook_is_measured_unpacked(workbook, save, monkeypatch):
    content = workbook([[1, 2]] * 2000)
    monkeypatch.setattr(file, "MAX_BYTES", 2 * len(content))
    with pytest.raises(InputError, match="bytes unpacked"):
        read_track(save(content))
