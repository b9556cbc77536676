"""A name in DICOM headers goes through every command, and must come out of none."""

import io

import pyarrow.parquet as pq

from angiosweep.cache import cache_root
from angiosweep.data.pack import open_pack
from angiosweep.store.files import Files
from angiosweep.store.staging import publish
from tests.data.trees import dicom, picture, save, vessel

NAME, NUMBER, PLACE = "Planted^Surname", "HOSP0451", "Saint Elsewhere"


def test_no_header_text_reaches_a_store_log_report_or_bundle(bench, cli, tmp_path, caplog):
    data, out = tmp_path / "scans", tmp_path / "out"
    out.mkdir()
    for number in range(12):
        header = {"PatientName": NAME, "PatientID": f"{NUMBER}{number // 2}"}
        header |= {"InstitutionName": PLACE, "SeriesDescription": NAME}
        dicom(data / f"images/{number}.dcm", picture(str(number)), **header)
        save(data / f"masks/{number}.png", vessel())
    model = {"name": "transcc", "width": 16, "depth": 4, "heads": 2, "decoder_width": 2}
    bench.run(base={"model": model, "train": {"epochs": 1}}, options={"data": data})
    assert bench.table("evaluations")["images", "groups"].rows() == [(4, 2), (2, 1)]
    pack = open_pack(cache_root() / "packs" / bench.table("runs")["sets"][0][0]["pack"])
    publish(Files(bench.store), "packs", pack.key, {f.name: f for f in pack.folder.iterdir()})

    store = ("--store", bench.store)
    commands = [
        ("data", "check", data, "--format", "json"),
        ("run", bench.folder / "toys.yaml", "seeds=2", "--data", data, *store),
        ("show", "toys:base", *store),
        ("report", "toys", "-o", out / "report.html", *store),
        ("export", "toys:base", "-o", out / "bundle", "--no-onnx", *store),
        ("predict", out / "bundle", data / "images", "-o", out / "masks", "--overlays"),
        ("data", "export", data, "-o", out / "nnunet"),
    ]
    results = [cli(*command) for command in commands]
    assert [result.returncode for result in results] == [0] * len(commands)
    texts = [caplog.text, *(result.stdout + result.stderr for result in results)]
    for path in (*bench.store.rglob("*"), *out.rglob("*")):
        content = path.read_bytes() if path.is_file() else b""
        if path.suffix == ".parquet":  # compressed, so its bytes would hide a name
            content = str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
        texts.append(f"{path} {content.decode('latin-1')}")
    assert NAME.encode() in (data / "images/0.dcm").read_bytes()
    for planted in ("Planted", "Surname", NUMBER, PLACE):
        assert not any(planted.lower() in text.lower() for text in texts)
