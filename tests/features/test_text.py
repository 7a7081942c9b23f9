"""The incremental text features against scikit-learn on whole prefixes."""

import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from earlycall.features import Corpus, FeatureLayer
from earlycall.features.text import DIMENSIONS, Encoder
from earlycall.features.tokens import TOKEN_PATTERN, clip, tokenise
from earlycall.trajectories.types import Prefix
from tests.features.steps import shell

WORDS = [f"word{number}" for number in range(150)] + ["Größe", "İX", "测试", "ΟΔΟΣ", "🙂", "a", "12", "9lives", "_x.y"]


def sentence(rng, longest):
    return " ".join(rng.choices(WORDS, [1 / (1 + rank % 40) for rank in range(len(WORDS))], k=rng.randrange(longest)))


def vectoriser():
    return TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), min_df=5, sublinear_tf=True)


def hashed(tfidf):
    parts = [tokenise(term).tolist() for term in tfidf.get_feature_names_out()]
    return np.array([term[0] << 32 | term[1] if len(term) == 2 else term[0] for term in parts], np.uint64)


@pytest.fixture(scope="module")
def documents():
    rng = random.Random(0)
    return [sentence(rng, 120) for _ in range(200)]


@given(st.text(st.characters() | st.sampled_from("aZ_9 \0\ud800")))
def test_tokens_are_those_of_the_pattern(text):
    words, tokens = re.findall(TOKEN_PATTERN, text.lower()), tokenise(text).tolist()
    assert tokens == [int(tokenise(word)[0]) for word in words]
    assert len(set(tokens)) == len(set(words))


def test_incremental_features_equal_scikit_learn_on_the_whole_prefix(documents):
    rng, fitted = random.Random(1), []
    for block in range(5):  # Each block gets encoders of its own, so that a mix-up would show.
        tfidf = vectoriser()
        fitted.append(
            (tfidf, TruncatedSVD(DIMENSIONS, random_state=0).fit(tfidf.fit_transform(documents[block * 9 :])))
        )
    encoders = [
        Encoder(hashed(t), t.idf_.astype(np.float32), svd.components_.T.astype(np.float32)) for t, svd in fitted
    ]
    layer, prompt = FeatureLayer(["text"], encoders), sentence(rng, 50)
    exchanges = [(sentence(rng, 8), sentence(rng, 1500)) for _ in range(30)] + [("", ""), ("word1", "word2")]
    steps = [shell(action, feedback) for action, feedback in exchanges]
    matrix = layer.matrix(Corpus.build([Prefix("t", prompt, tuple(steps))], {}), [0])
    state = layer.start(prompt, None)
    for count in range(len(steps) + 1):
        actions, feedback = ([clip(pair[side]) for pair in exchanges[:count]] or [""] for side in (0, 1))
        texts = (prompt, "\n".join(actions), actions[-1], "\n".join(feedback), feedback[-1])
        expected = [svd.transform(tfidf.transform([text]))[0] for (tfidf, svd), text in zip(fitted, texts, strict=True)]
        np.testing.assert_allclose(state.vector(), np.concatenate(expected), atol=1e-5)
        np.testing.assert_allclose(matrix[count], np.concatenate(expected), atol=1e-5)
        if count < len(steps):
            state.add(steps[count])


def test_fitting_finds_scikit_learns_terms_and_nearly_its_axes(documents):
    tfidf = vectoriser()
    matrix = tfidf.fit_transform(documents)
    encoder = Encoder.fit([tokenise(document) for document in documents], seed=0)
    ours, theirs = np.argsort(encoder.terms), np.argsort(hashed(tfidf))
    np.testing.assert_array_equal(encoder.terms[ours], hashed(tfidf)[theirs])
    np.testing.assert_allclose(encoder.idf[ours], tfidf.idf_[theirs], rtol=1e-6)
    np.testing.assert_allclose(encoder.components.T @ encoder.components, np.eye(DIMENSIONS), atol=1e-4)
    best = np.square(TruncatedSVD(DIMENSIONS, algorithm="arpack", random_state=0).fit_transform(matrix)).sum()
    assert np.square(matrix[:, theirs] @ encoder.components[ours]).sum() > 0.95 * best


@pytest.mark.parametrize(("runs", "has_terms"), [(0, False), (1, False), (6, True)])
def test_small_corpora(runs, has_terms):
    corpus = Corpus.build([Prefix("t", "fix it", (shell("ls", "cart"),))] * 6 + [Prefix("u", "")], {})
    matrix = FeatureLayer.fit(corpus, range(runs), ["text"]).matrix(corpus, range(7))
    assert matrix.shape == (13, 320)
    assert np.isfinite(matrix).all()
    assert matrix.any() == has_terms
