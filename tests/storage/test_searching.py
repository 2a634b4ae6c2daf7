"""Finding memories and sessions in any script, and embedding servers with limits."""

# ruff: noqa: RUF001

import unicodedata
from contextlib import closing

import pytest

from tests.tracing.journals import Journal
from threadline import Client
from threadline.edges.memory.embeddings import Embedder, EmbeddingFailed
from threadline.edges.memory.terms import terms
from threadline.testing import Raw, model as scripted

NS = ("user", "1")
QUERIES = {  # each text, with queries that find it first
    "Allergies, invoiced, ADDRESSES": ["allergy", "invoice", "address"],
    "커피를 좋아해요": ["커피", "커피는", unicodedata.normalize("NFD", "커피")],
    "차가 두 대, iPhone을 써요": ["차", "차를", "iphone"],
    "أحب القهوة بالحليب": ["قهوة", "قَهْوَة", "قهوه", "والقهوة", "حليب", "احب"],
    "سيارتي للبيع ٤٢": ["سيارة", "السيارات", "بيع", "42"],
    "شای و کتاب": ["كتاب", "الكتاب"],
    "אוהב את הקפה ובבית בתה": ["קפה", "קָפֶה", "והקפה", "בית", "הבית", "תה"],
    "ספרים ישנים": ["ספר"],
    "ฉันชอบกาแฟมาก": ["กาแฟ"],
    "แพ้ถั่วลิสง": ["ถั่ว"],
    "コーヒーと猫が好きです": ["コーヒー", "ｺｰﾋｰ", "こーひー", "猫", "猫を飼う"],
    "喜欢电话联系": ["电话", "电"],
    "मुझे किताब पसंद है": ["किताब"],
    "Straße in Łódź, İstanbul ışık": ["STRASSE", "lodz", "istanbul", "IŞIK"],
    "Cafe\u0301 ΟΔΌΣ Ёлка \uff21\uff22\uff23": ["café", "CAFE", "οδος", "елка", "abc"],
}


@pytest.mark.all_stores
async def test_a_word_finds_its_memory_in_any_script(offline):
    for index, text in enumerate(QUERIES):
        await offline.memory.put(NS, f"k{index}", text)
    for text, queries in QUERIES.items():
        for query in queries:
            assert [item.value for item in await offline.memory.search(NS, query, limit=1)] == [text], query


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("กาแฟ", "แพ้ถั่วลิสงมาก"),
        ("किताब", "कुत्ता बात"),
        ("バス", "パスタ"),
        ("물", "선물"),
        ("قهوة", "القهر"),
        ("מים", "ים"),
    ],
)
def test_shared_letters_alone_are_no_match(query, text):
    assert not set(terms(query, asked=True)) & set(terms(text))


@pytest.mark.all_stores
async def test_sessions_are_found_by_part_of_an_id_in_any_case_and_in_pages(offline, monkeypatch):
    monkeypatch.setattr("threadline.edges.store.catalog._SEARCHED", 2)
    for id in ["Überweisung-77", "U\u0308BERWEISUNG-78", "Заказ-1", "Заказ-2", "Заказ-3", "Strasse_1", "Straße-2"]:
        Journal(id, store=offline.store).send()

    async def found(search, **options):
        return [view.id for view in await offline.sessions(search=search, **options)]

    both = await found("Überweisung")
    assert sorted(both) == ["U\u0308BERWEISUNG-78", "Überweisung-77"] and await found("uberw") == both
    assert await found("überw", limit=1) + await found("überw", limit=1, after=both[0]) == both
    assert [len(await found(part)) for part in ("ЗАКАЗ", "straße", "e_", "%", "é-9")] == [3, 2, 1, 0, 0]
    assert await found("заказ", status="failed") == []


@pytest.fixture
def limited(model, monkeypatch):
    """Gives the embedding server a rule, and returns the size of each request that it gets."""

    def limit(status, refuses, message="No."):
        monkeypatch.setenv("THREADLINE_EMBEDDING_MODEL", "small")
        monkeypatch.setenv("THREADLINE_EMBEDDING_BASE_URL", model.url)
        sizes, embed = [], scripted._embeddings

        def answer(body):
            sizes.append(len(body["input"]))
            if not refuses(body["input"]):
                return embed(body)
            return embed(body | {"input": body["input"][:1]}) if status == 200 else Raw({"message": message}, status)

        monkeypatch.setattr(scripted, "_embeddings", answer)
        return sizes

    return limit


@pytest.mark.parametrize(("status", "most"), [(413, 32), (400, 10), (422, 1), (200, 1)])
async def test_search_works_with_a_server_that_takes_small_batches(offline, store_url, limited, status, most):
    for number in range(70):
        await offline.memory.put(NS, f"k{number}", f"fact{number}")
    sizes = limited(status, lambda texts: len(texts) > most)
    with closing(Client(store=store_url)) as client:
        assert (await client.memory.search(NS, "k69: fact69"))[0].key == "k69"
    assert 1 <= sum(size > most for size in sizes) <= 6 and sum(size for size in sizes if size <= most) == 71


@pytest.mark.parametrize(("status", "message"), [(413, "No."), (500, "input is too large to process")])
def test_a_text_that_is_too_long_is_cut_and_batches_stay_large(limited, status, message):
    sizes = limited(status, lambda texts: any(len(text) > 1000 for text in texts), message)
    with closing(Embedder.from_env()) as embedder:
        embedder._client.max_retries = 0  # the SDK pauses before it repeats a 500
        vectors = embedder.embed(["a", "long " * 1000, "b", "c"])
        assert [vectors[0], *vectors[2:]] == embedder.embed(["a", "b", "c"]) and sizes[-1] == 3


@pytest.mark.parametrize(("status", "requests"), [(401, [4]), (400, [4, 2, 1])])
def test_a_refusal_that_no_size_cures_is_an_error(limited, status, requests):
    sizes = limited(status, lambda texts: True)
    with closing(Embedder.from_env()) as embedder, pytest.raises(EmbeddingFailed, match=str(status)):
        embedder.embed(list("abcd"))
    assert sizes == requests
