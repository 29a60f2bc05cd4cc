"""Text as pandas, NumPy and the makers of embeddings write it."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
from support import ROWS, FileCase

# Set higher for a longer search.
TABLES = 500
LABELS = ["ann", "#ai", "a, b", 'say "hi"', "two\nlines", "x;y", "a\tb", "7", "", "NA", "é | ü"]
DIALECTS = [
    {},
    {},
    {"sep": "\t"},
    {"sep": ";", "decimal": ","},
    {"sep": "|"},
    {"quoting": 1},
    {"quoting": 2},
    {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_values(random):
    shape = (pick(random, [8, 9, 40, 300]), pick(random, [1, 2, 3, 7]))
    values = pick(
        random,
        [
            random.standard_normal(shape),
            random.standard_normal(shape).round(2) * 1000,
            random.random(shape).round(3),
            random.integers(-5, 90, shape),
            random.integers(0, 3, shape),
            random.integers(0, 3, shape).astype(float),
        ],
    )
    if random.random() < 0.3:
        values = np.where(random.random(shape) < 0.15, np.nan, values)
        # Rows of only gaps at the end are not rows.
        values[-1] = 2.5
    return values


def random_names(random, count):
    return pick(
        random,
        [
            [f"dim_{i}" for i in range(count)],
            [f"e{i}" for i in range(count)],
            # One such name above decimal commas would be a sound table of two columns.
            [f"size{',' * i} (m)" for i in range(count)],
            [*range(count)],
            [*range(count - 1), "target"],
            [*range(2019, 2019 + count)] if count > 1 else ["year"],
        ],
    )


def write_with_pandas(random, values):
    """Returns the location of the numbers."""
    count = values.shape[1]
    frame = pd.DataFrame(values, columns=random_names(random, count))
    options = pick(random, DIALECTS) | {"na_rep": pick(random, ["", "", "NA", "nan"])}
    options |= {"header": random.random() < 0.8, "index": random.random() < 0.3}
    selector = ""
    if random.random() < 0.4:
        at_start = random.random() < 0.7
        labels = [pick(random, LABELS) if random.random() < 0.3 else "doc" for _ in values]
        frame.insert(0 if at_start else count, "text", labels)
        first = options["index"] + at_start
        selector = f":{first}-{first + count - 1}"
    frame.to_csv("t.csv", **options)
    return "t.csv" + selector


def write_with_numpy(random, values):
    separator = pick(random, [" ", ",", "\t"])
    names = separator.join(f"x{i}" for i in range(values.shape[1]))
    header = pick(random, ["", names, "Run 7 of 12", f"seed = 5\n{names}"])
    np.savetxt("t.txt", values, pick(random, ["%.18e", "%.17g"]), separator, header=header)
    return "t.txt"


class Text(FileCase):
    def test_a_random_table_is_read_exactly_or_refused_by_line(self):
        refused = 0
        for seed in range(TABLES):
            random = np.random.default_rng(seed)
            values = random_values(random)
            write = write_with_pandas if random.random() < 0.8 else write_with_numpy
            location = write(random, values)
            finished = self.run_job("reduce", "--values", f"stack:{location}", "--axis", "0")
            with self.subTest(seed, at=location, top=Path(location[:5]).read_text()[:120]):
                if finished.returncode == 0:
                    np.testing.assert_array_equal(np.load("out/min.npy"), values)
                else:
                    refused += 1
                    self.assertEqual(finished.returncode, 2, finished.stderr)
                    self.assertRegex(finished.stderr, r"line \d")
        self.assertLess(refused, TABLES / 4)

    def test_the_forms_of_pandas(self):
        frame = pd.DataFrame(ROWS / 4, columns=list("abcdéf"))
        for number, form in enumerate([*DIALECTS, {"header": False}, {"sep": " "}]):
            frame.to_csv(f"{number}.CSV", index=False, **form)
            self.expect_rows(f"{number}.CSV", ROWS / 4)
            frame.to_csv(f"indexed{number}.csv", **form)
            self.expect_rows(f"indexed{number}.csv:1-6", ROWS / 4)
        self.expect_refusal("indexed8.csv", "index", "line 1")
        self.expect_rows("indexed0.csv", ROWS / 4)
        self.assertIn("unnamed index", str(self.report()["inputs"]["gallery"]["notes"]))
        pd.DataFrame(ROWS / 4).to_csv("labels.csv.gz")
        self.expect_rows("labels.csv.gz", ROWS / 4, ranks=2)

    def test_a_doubtful_header_has_a_remedy(self):
        whole = ROWS.astype(float)
        pd.DataFrame(whole.astype(int)).to_csv("t.csv", index=False)
        self.expect_refusal("t.csv", "line 1", "header=1:t.csv")
        self.expect_table("header=1:t.csv", whole)
        self.expect_table("header=0:t.csv", [range(6), *whole])

    def test_a_glob_is_joined_by_name(self):
        Path("p1.csv").write_text("a,b\n1,2\n")
        Path("p2.csv").write_text("b,a\n3,4\n")
        self.expect_refusal("p?.csv", "different headers")
        found = self.outputs("filter", "--table", "p?.csv", "--where", "a>0")
        self.assertEqual(found["a"].tolist(), [1, 4])

    def expect_names(self, gallery, names, wanted):
        with self.subTest(names):
            words = ["--gallery", gallery, "--queries", "queries.npy", "--metric", "l2"]
            self.outputs("search", *words, "--top", "1", "--names", names)
            matches = pd.read_csv("out/matches.csv", dtype=str, keep_default_na=False)
            self.assertEqual(matches["name"].tolist(), wanted[:3])

    def test_a_vector_in_one_cell(self):
        texts = [f'Zoë says,\n"{i}"' for i in range(len(ROWS))]
        frame = pd.DataFrame({"text": texts, "embedding": ROWS.tolist()})
        frame.to_csv("t.csv")
        frame.assign(embedding=list(ROWS)).to_csv("numpy.csv", index=False)
        frame.to_json("t.jsonl.gz", orient="records", lines=True)
        for name in ("t.csv", "numpy.csv", "t.jsonl.gz"):
            self.expect_rows(f"{name}:embedding", ranks=2)
            self.expect_names(f"{name}:embedding", f"{name}:text", texts)
        frame.at[400, "embedding"] = [1.0] * 5
        frame.to_csv("short.csv", columns=["embedding"], index=False)
        frame.to_json("short.jsonl", orient="records", lines=True)
        self.expect_refusal("short.csv:embedding", "line 402")
        self.expect_refusal("short.jsonl:embedding", "line 401")

    def test_word_vectors(self):
        tokens = [",", '"', "#", "1990", "NA", ";", *(f"w{i}" for i in range(len(ROWS) - 6))]
        rows = [" ".join(map(str, row)) for row in ROWS]
        lines = "".join(f"{token} {row}\n" for token, row in zip(tokens, rows, strict=True))
        Path("glove.txt").write_text(lines)
        Path("fast.vec").write_text("700 6\n" + lines.replace("\n", " \n"))
        Path("w2v.txt.gz").write_bytes(gzip.compress(("700 6\n" + lines).encode()))
        for name in ("glove.txt", "fast.vec", "w2v.txt.gz"):
            self.expect_rows(name)
            self.expect_names(name, name, tokens)
        Path("cut.vec").write_text("701 6\n" + lines)
        self.expect_refusal("cut.vec", "promises 701")
        np.save("ids.npy", np.arange(700) + 2**60)
        self.expect_names("glove.txt", "ids.npy", [str(2**60 + i) for i in range(3)])

    def test_input_past_the_limits(self):
        Path("wide.csv").write_text("1," * 3_000_000)
        Path("long.csv").write_text("x\n" + f'"{[1] * 3_000_000}"\n')
        Path("long.jsonl").write_text(json.dumps({"x": [1] * 3_000_000}))
        Path("deep.jsonl").write_text("[" * 1_000_000 + "]" * 1_000_000)
        Path("zeros.csv.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 2000)
        Path("cut.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 1000)[:-9])
        for name, part in {
            "wide.csv": "over 1048576",
            "long.csv": "over 1048576",
            "long.jsonl:x": "over 4M",
            "deep.jsonl": "where a number belongs",
            "zeros.csv.gz": "binary",
            "cut.csv.gz": "truncated",
        }.items():
            self.expect_refusal(name, part)
