import openpyxl
import pytest

from angiosweep.errors import UserError
from tests.data.trees import SHAPE, dicom, findings, pairs, picture, read

PLAIN = """\
image,mask,patient,split,spacing,frame
in/1.png,out/1.png,Smith,train,0.3,
in/2.png,out/2.png,Smith,train,0.3 x 0.4,
in/run.dcm,out/1.png,Jones,test,0.25,2
in/run.dcm,out/2.png,Jones,test,0.25,0
"""


@pytest.fixture
def folder(tmp_path):
    pairs(tmp_path, "in/{}.png", "out/{}.png", [1, 2])
    dicom(tmp_path / "in/run.dcm", picture("run", (3, *SHAPE)))
    return tmp_path


def write(folder, text):
    (folder / "set.csv").write_bytes(text.encode())
    return folder / "set.csv"


def test_each_column_has_its_effect(folder):
    pack = read(write(folder, PLAIN))
    assert [(case.name, case.group, case.split, case.spacing) for case in pack.cases] == [
        ("in/1.png", "in/1.png", "train", (0.3, 0.3)),
        ("in/2.png", "in/1.png", "train", (0.3, 0.4)),
        ("in/run.dcm#00000", "in/run.dcm", "test", (0.25, 0.25)),
        ("in/run.dcm#00002", "in/run.dcm", "test", (0.25, 0.25)),
    ]
    assert (pack.grey(3) == picture("run", (3, *SHAPE))[2]).all()


SAVED = {
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace("0.", "0,"),
    "tabs": PLAIN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "headings": PLAIN.replace("image,mask,patient", " Image Path , MASK,Patient_ID"),
    "a title and empty rows": "Cohort A, 2024\n,,,\n\n" + PLAIN.replace("\n", "\n,,,,,\n"),
    "a separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "Windows paths": PLAIN.replace("in/", "C:\\Users\\me\\in\\").replace("out/", ".\\out\\"),
    "typed by hand": PLAIN.replace("Smith,train", " SMITH ,Training", 1).replace(",", ", "),
    "frames as decimals": PLAIN.replace(",2\n", ",2.0\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_reads_the_same_however_it_is_saved(folder, form):
    expected = read(write(folder, PLAIN)).key
    assert read(write(folder, SAVED[form])).key == expected


def test_a_workbook_and_a_folder_with_a_manifest_read_the_same(folder):
    book = openpyxl.Workbook()
    for line in PLAIN.splitlines():
        book.active.append(line.split(","))
    book.save(folder / "set.xlsx")
    expected = read(write(folder, PLAIN)).key
    (folder / "set.csv").rename(folder / "manifest.csv")
    assert read(folder / "set.xlsx").key == read(folder).key == expected


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("image,", "picture,", "no header row"),
        ("spacing", "group", "each name the patient"),
        ("in/2.png", "in/3.png", "Line 3.*no file 'in/3.png'"),
        ("in/2.png", "in/1.png", "Lines 2 and 3 list the same image"),
        ("2.png,Smith", "2.png,", "Line 3.*no patient"),
        ("2.png,Jones", "2.png,Brown", "two patients"),
        ("2.png,Smith", "2.png,Smith\u200b", "Line 3.*invisible"),
        ("train", "holdout", "Line 2.*'holdout'"),
        ("0.3,", '"1,5",', "one number or two"),
        ("0.3,", "0,3,,", "Line 2"),
        ("0.3,", "-1,", "Write mm"),
        (",2\n", ",3\n", "no frame 3"),
        (",2\n", ",1.5\n", "whole number"),
        (",2\nin/run.dcm,out/2.png,Jones,test,0.25,0", ",", "`frame` column"),
    ],
)
def test_a_fault_is_named_and_no_patient_is(folder, old, new, message):
    with pytest.raises(UserError, match=message) as error:
        read(write(folder, PLAIN.replace(old, new, 1)))
    assert not any(name in str(error.value).lower() for name in ("smith", "jones", "brown"))


def test_an_unknown_column_and_another_encoding_are_pointed_out(folder):
    path = write(folder, PLAIN.replace("patient", "patinet"))
    assert "'patinet'" in findings(path).notes[0]
    path.write_text(PLAIN, encoding="utf-16")
    with pytest.raises(UserError, match="CSV UTF-8"):
        read(path)
