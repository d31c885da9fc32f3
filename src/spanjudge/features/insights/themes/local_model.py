"""Embeds sentences with an ONNX model, on one thread."""

import os
import re
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from tokenizers import Tokenizer, Truncation

from spanjudge.features.insights.themes.grouping import Vectors
from spanjudge.features.insights.themes.model_files import ModelPaths
from spanjudge.features.insights.themes.results import ThemesUnavailableError

_MAX_TOKENS = 128
_ENGLISH_VOCABULARY = 30_522
"""The size of BERT's, which the small English models share."""
_LATIN = re.compile("[a-z\u00c0-\u024f\u1e00-\u1eff]", re.IGNORECASE)


class LocalEmbeddings:
    def __init__(self, paths: ModelPaths) -> None:
        """Raises ThemesUnavailableError if the files are not those of an embedding model."""
        # onnxruntime reports to its maker unless this is set before it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            tokenizer = Tokenizer.from_file(paths.tokenizer)
            tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                paths.weights, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = [each.name for each in self._session.get_inputs()]
            width = len(self._by_meaning("A test."))
        except Exception as error:  # Neither library has a base class for its errors.
            raise ThemesUnavailableError(
                f"The model in {paths.tokenizer.parent} cannot be loaded ({type(error).__name__}). "
                "Replace it with a sentence embedding model in ONNX format."
            ) from error
        self._is_english = self._tokenizer.get_vocab_size() == _ENGLISH_VOCABULARY
        self._spelling = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 3), n_features=width)

    def embed(self, sentences: Sequence[str]) -> list[Vectors]:
        """They go one by one, since a quantised model's vectors depend on the rest of a batch."""
        vectors = (
            self._by_meaning(each) if self._can_read(each) else self._by_spelling(each)
            for each in sentences
        )
        return [(each / (np.linalg.norm(each) or 1)).astype(np.float32) for each in vectors]

    def _can_read(self, sentence: str) -> bool:
        """To an English model, all sentences in another script look alike."""
        letters = sum(map(str.isalpha, sentence))
        return not self._is_english or len(_LATIN.findall(sentence)) > letters / 2

    def _by_spelling(self, sentence: str) -> Vectors:
        return np.asarray(self._spelling.transform([sentence]).toarray()[0])

    def _by_meaning(self, sentence: str) -> Vectors:
        ids = np.array([self._tokenizer.encode(sentence).ids], np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.asarray(output.reshape(-1, output.shape[-1]).mean(axis=0))
