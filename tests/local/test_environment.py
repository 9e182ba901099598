import pytest

from shared.errors import SettingsError
from shared.local.environment import local_environment


@pytest.mark.parametrize("content", [b"", b" \r\n", b"\xef\xbb\xbf", b"[]"])
def test_an_empty_settings_file_gets_advice_about_settings(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local.settings.json").write_bytes(content)
    with pytest.raises(SettingsError, match=r"local\.settings\.json.*settings.*Values") as raised:
        local_environment()
    assert "servers" not in str(raised.value)
