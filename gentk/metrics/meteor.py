"""METEOR 1.5 (Denkowski and Lavie 2014), through the Java program in pycocoevalcap."""

import shutil
from collections.abc import Sequence

from gentk.errors import DownloadError
from gentk.extras import import_extra
from gentk.metrics.text import Caption, CaptionSets


def compute_meteor(
    candidate_lists: Sequence[Sequence[Caption]], references: CaptionSets
) -> list[float]:
    """Return the corpus score of every list in `candidate_lists`, which has a caption per image.

    Java takes seconds to load the English paraphrase table, so pass all lists in one call.
    """
    module = import_extra("pycocoevalcap.meteor.meteor", "metrics")
    if not shutil.which("java"):
        raise DownloadError("METEOR requires Java, and `java` is not on PATH")

    def format_sets(sets: CaptionSets) -> dict[int, list[str]]:
        """The program's protocol separates fields with '|||'."""
        return {
            index: [" ".join(caption).replace("|", "") for caption in captions]
            for index, captions in enumerate(sets)
        }

    scorer = module.Meteor()
    with scorer.meteor_p:
        try:
            candidate_sets = (format_sets([[c] for c in captions]) for captions in candidate_lists)
            reference_sets = format_sets(references)
            return [scorer.compute_score(reference_sets, sets)[0] for sets in candidate_sets]
        except (OSError, ValueError) as error:
            raise DownloadError(f"METEOR's Java process failed ({error})") from error
        finally:
            scorer.meteor_p.kill()
            if scorer.lock.locked():  # after an error, the scorer's finalizer would deadlock
                scorer.lock.release()
