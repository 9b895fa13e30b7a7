from pipeline.config.settings import WebhookSettings
from pipeline.runners import webhook
from tests.runs import showtell
from tests.webhook_server import listening


def test_it_hears_of_pushes_rejections_and_failures_only(monkeypatch):
    with listening() as (url, received):
        monkeypatch.setenv(webhook.URL_VARIABLE, url)
        for outcome in ("pushed", "unchanged", "rejected", "not pushed", "failed"):
            webhook.notify(WebhookSettings(), {"outcome": outcome})
    assert [body["outcome"] for body in received] == ["pushed", "rejected", "failed"]


def test_a_broken_or_dead_one_is_a_warning_that_hides_its_address(caplog):
    with listening(status=500) as (url, _):
        webhook.notify(WebhookSettings(url=url), {"outcome": "pushed"})
    webhook.notify(WebhookSettings(url=url), {"outcome": "pushed"})
    assert "status 500" in caplog.text and "could not be reached" in caplog.text
    assert "hush" not in caplog.text


def test_it_hears_of_data_that_is_refused(tmp_path):
    with listening() as (url, received):
        arguments = ["--data", tmp_path / "gone", "--home", tmp_path / "home"]
        assert showtell("run", *arguments, "--set", f"webhook.url={url}").status == 2
    assert [(body["outcome"], "gone" in body["error"]) for body in received] == [("failed", True)]
    assert "failed: There is no file" in received[0]["text"]


def test_the_summary_is_one_line_in_which_names_stay_text(first_run):
    assert webhook.summary(first_run).startswith(f"showtell run {first_run['run_id']} pushed: /")
    assert "CIDEr" in webhook.summary(first_run)
    failed = {"run_id": "1", "outcome": "failed", "error": "<!channel>\n&.jpg is bad."}
    assert webhook.summary(failed) == "showtell run 1 failed: &lt;!channel&gt; &amp;.jpg is bad."
