from hypothesis import given, settings
from hypothesis import strategies as st

from shared.upstream.sse import EventParser

LINES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8).map(lambda text: f"[{text}]")


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(LINES, min_size=1, max_size=3)), st.sampled_from(["\n", "\r", "\r\n"]), st.integers(1, 9))
def test_events_do_not_depend_on_line_ends_or_on_how_the_stream_is_cut(events, end, size):
    text = "\ufeff" + "".join("".join(f"data: {line}{end}" for line in lines) + f":note{end}{end}" for lines in events)
    stream, parser = text.encode(), EventParser(1000)
    found = [data for start in range(0, len(stream), size) for data in parser.feed(stream[start : start + size])]
    assert found == ["\n".join(lines).encode() for lines in events]
