from trainer.captioners.store import Store, is_store
from trainer.request import Caption, Options, Request


def test_a_digest_follows_the_photo_and_the_options_and_not_their_spelling():
    def digest(photo="a", **options):
        return Request(photo, Options(**options)).digest

    assert digest() == digest(n_best=1, banned_words=[])
    assert digest(top_p=1, banned_words=["b", "a"]) == digest(top_p=1.0, banned_words=("a ", "b"))
    assert len({digest(), digest("b"), digest(n_best=2), digest(banned_words="a")}) == 4


def test_a_store_keeps_whole_lines_of_its_own_model(tmp_path):
    path, captions = (
        tmp_path / "file",
        [Caption("é", -1.0), Caption("b", -2.0, 0.9, "publish", None)],
    )
    rows = {str(number): caption.row() for number, caption in enumerate(captions)}
    Store(path, "model").add(rows | {"torn": {"caption": "c"}})
    path.write_bytes(path.read_bytes()[:-3])
    Store(path, "model").add({"later": {}})
    store = Store(path, "model")
    assert {key: store[key] for key in rows} == rows and "later" in store and "torn" not in store
    assert list(map(Caption.from_row, rows.values())) == captions
    assert "later" not in Store(path, "another") and is_store(path)
    path.write_text("mine")
    assert not is_store(path)


def test_a_store_that_cannot_be_written_keeps_its_rows_in_memory(tmp_path, said):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file/store", "model")
    store.add({"a": {"caption": "b"}})
    assert store["a"] == {"caption": "b"} and said().count("not cached") == 1


def test_a_store_whose_file_is_deleted_writes_all_its_rows_again(tmp_path):
    path = tmp_path / "file"
    store = Store(path, "model")
    store.add({"before": {}})
    path.unlink()
    store.add({"after": {}})
    reopened = Store(path, "model")
    assert "before" in reopened and "after" in reopened
