import json
import struct

import google_crc32c
from tensorboardX.proto.event_pb2 import Event, SessionLog

from dream_jax.storage.runs import Run
from dream_jax.training.progress import MetricsLog


def events(path):
    """TFRecord's framing, checked with another library's CRC."""
    with path.open("rb") as file:

        def checked(size):
            content = file.read(size)
            crc = google_crc32c.value(content)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
            assert file.read(4) == struct.pack("<I", masked)
            return content

        while file.peek():
            yield Event.FromString(checked(struct.unpack("<Q", checked(8))[0]))


def test_a_reader_that_keeps_the_file_open_sees_each_line_at_once_and_after_a_resume(tmp_path):
    log = MetricsLog(Run(tmp_path), 0)
    with (tmp_path / "metrics.jsonl").open() as tail:
        for step in (1, 2):
            log.write(step, {"loss": 0.5})
            assert json.loads(tail.read()) == {"step": step, "loss": 0.5}
        log.close()
        log = MetricsLog(Run(tmp_path), 2)
        log.write(3, {"loss": 0.25})
        assert json.loads(tail.read()) == {"step": 3, "loss": 0.25}
        log.close()


def test_a_resume_drops_later_steps_and_half_a_line(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n{"step": 2}\n{"step": 3, "lo')
    assert Run(tmp_path).metrics() == [{"step": 1}, {"step": 2}]
    log = MetricsLog(Run(tmp_path), 1)
    log.write(2, {"loss": 0.5, "questions": 3})
    log.close()
    assert Run(tmp_path).metrics() == log.records
    assert log.records == [{"step": 1}, {"step": 2, "loss": 0.5, "questions": 3}]

    [path] = tmp_path.glob("tensorboard/events.out.tfevents.*")
    version, start, logged = events(path)
    assert version.file_version == "brain.Event:2"
    assert (start.step, start.session_log.status) == (2, SessionLog.START)
    scalars = {each.tag: each.simple_value for each in logged.summary.value}
    assert (logged.step, scalars) == (2, {"loss": 0.5, "questions": 3})
