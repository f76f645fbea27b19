"""The task of verify, which checks an original against its corresponding outputs or copies."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from imgcompress.analysis.verification import (
    MismatchError,
    OriginalError,
    VerificationResult,
    verify_image,
    verify_lrk,
)
from imgcompress.batch.copy_task import is_identical_copy
from imgcompress.batch.digests import check_stored_file, compute_sha256
from imgcompress.batch.filesystem import has_matching_mtime
from imgcompress.batch.inputs import InputFile
from imgcompress.batch.jobs import Job, JobResult, Task
from imgcompress.batch.output_names import list_possible_input_names, parse_method_output_name
from imgcompress.batch.restored_files import is_restored_file
from imgcompress.batch.verdicts import Verdict, VerifyJobResult, VerifyOutcome
from imgcompress.exceptions import InputError
from imgcompress.pipeline.files import compute_digest, is_lrk_file
from imgcompress.pipeline.provenance import read_provenance

# A lossy file without a recorded digest is attributed to an original only if it explains this fraction of its variance.
_MIN_EXPLAINED_VARIANCE = 0.5
_DIFFERENT_DIGEST_NOTE = "the result was made from a different file, so it cannot replace this original"
_NO_DIGEST_NOTE = "the result does not record its original, so only its modification time and pixels were compared"
_RESTORED_FILE_NOTE = "restored from the archive, which reproduces it byte for byte"


class _NotArchivedError(InputError):
    """The file that was paired with an original is not its archived form."""


@dataclass(frozen=True)
class VerifyTask(Task):
    """Checks the first input file of a job, the original, against each of the remaining input files."""

    max_pixels: int
    accepts_any_image: bool  # Both arguments are files, so the output need not be derived from the original.

    def process_job(self, job: Job) -> list[VerifyJobResult]:
        original_file, *output_files = job.input_files
        if not original_file.error and os.path.isdir(original_file.absolute_path):
            return [
                _create_failure_result(original_file, Verdict.MISSING, "an empty directory, missing from the archive")
            ]
        try:
            original_digest = compute_digest(original_file.get_path_or_bytes())
        except InputError as error:
            return [_create_failure_result(original_file, Verdict.UNREADABLE, str(error))]
        if not output_files:
            return [_create_failure_result(original_file, Verdict.MISSING, "missing from the archive")]
        return [self._check_output_file(original_file, original_digest, output_file) for output_file in output_files]

    def _check_output_file(
        self, original_file: InputFile, original_digest: bytes, output_file: InputFile
    ) -> VerifyJobResult:
        """Compare `output_file` with `original_file`, and convert an input error to the corresponding verdict."""
        output_path = output_file.display_path
        if output_file.error:
            return _create_failure_result(original_file, Verdict.MISSING, output_file.error, output_path)
        try:
            if self._is_restored_file(original_file, original_digest, output_file):
                result = _create_restored_file_result(original_file, output_file)
            else:
                result = self._compare_files(original_file, original_digest, output_file)
            if output_file.manifest_entry is not None:
                check_stored_file(Path(output_file.absolute_path), output_file.manifest_entry)
            return result
        except _NotArchivedError as error:
            return _create_failure_result(original_file, Verdict.MISSING, f"{output_path}: {error}", output_path)
        except MismatchError as error:
            return _create_failure_result(original_file, Verdict.MISMATCHED, f"{output_path}: {error}", output_path)
        except OriginalError as error:
            return _create_failure_result(original_file, Verdict.UNREADABLE, str(error), output_path)
        except InputError as error:
            return _create_failure_result(original_file, Verdict.DAMAGED, f"{output_path}: {error}", output_path)

    def _is_restored_file(self, original_file: InputFile, original_digest: bytes, output_file: InputFile) -> bool:
        """Return whether `original_file` was restored from `output_file`, and is not the file that was archived."""
        entry = output_file.manifest_entry
        name = os.path.basename(original_file.absolute_path)
        if entry is None or (entry.name == name and entry.sha256.startswith(original_digest.hex())):
            return False
        sha256 = compute_sha256(original_file.get_path_or_bytes())
        if is_restored_file(name, sha256, Path(output_file.absolute_path), entry, self.max_pixels):
            return True
        if entry.name != name:
            raise _NotArchivedError(f"stores {entry.name}, and this file was not restored from it")
        return False

    def _compare_files(
        self, original_file: InputFile, original_digest: bytes, output_file: InputFile
    ) -> VerifyJobResult:
        original_path = Path(original_file.absolute_path)
        output_path = Path(output_file.absolute_path)
        verification = None
        notes: tuple[str, ...] = ()
        if output_file.is_copy:
            if not is_identical_copy(original_path, output_path):
                verification = self._verify_restored_image(original_path, output_path)
        elif self.accepts_any_image and not is_lrk_file(output_path):
            verification = verify_image(original_path, output_path, self.max_pixels)
        else:
            verification, notes = self._verify_lrk_file(original_path, original_digest, output_path)
        outcome = VerifyOutcome(
            Verdict.OK,
            output_file.display_path,
            input_bytes=original_path.stat().st_size,
            output_bytes=output_path.stat().st_size,
            is_identical=True,
        )
        if verification is not None:
            outcome = replace(
                outcome,
                metrics=verification.metrics,
                is_identical=verification.is_identical,
                discarded_data=verification.discarded_features,
            )
        if not self.accepts_any_image and not _preserves_mtime(original_file, output_file):
            outcome = replace(outcome, discarded_data=(*outcome.discarded_data, "the modification time"))
        return JobResult(original_file.display_path, outcome, notes=notes)

    def _verify_restored_image(self, original_path: Path, output_path: Path) -> VerificationResult:
        """Raise MismatchError unless a file with the name of the original differs only by lossless recompression."""
        try:
            verification = verify_image(original_path, output_path, self.max_pixels)
        except InputError:
            raise MismatchError("the copy differs from the original") from None
        if not verification.is_equivalent:
            difference = "its samples" if verification.metrics.max_error else "content other than its samples"
            raise MismatchError(f"the copy differs from the original in {difference}")
        return verification

    def _verify_lrk_file(
        self, original_path: Path, original_digest: bytes, lrk_path: Path
    ) -> tuple[VerificationResult, tuple[str, ...]]:
        """Return the verification result and the notes, or raise InputError if the file fails verification."""
        provenance = read_provenance(lrk_path, self.max_pixels)
        is_factorization = provenance.method_name if provenance else parse_method_output_name(lrk_path.name)
        if is_factorization and not self.accepts_any_image:
            raise _NotArchivedError(
                "a low-rank approximation, which cannot replace its original; expected a result of compress"
            )
        recorded_digest = provenance.digest if provenance else b""
        # Users delete originals after exit code 0, so only a factorization may be scored against an unrelated image.
        may_be_factorization = provenance is None or provenance.method_name is not None
        is_named_after_original = original_path.name in list_possible_input_names(lrk_path.name)
        must_match_original = is_named_after_original or not (self.accepts_any_image and may_be_factorization)
        if must_match_original and recorded_digest and recorded_digest != original_digest:
            raise MismatchError("made from a different file, or the original has been modified")
        verification = verify_lrk(original_path, lrk_path, provenance, self.max_pixels)
        if recorded_digest == original_digest:
            if verification.violation:
                raise InputError(verification.violation)
            return verification, ()
        if recorded_digest:
            return verification, (_DIFFERENT_DIGEST_NOTE,)
        if must_match_original:
            _check_match_without_digest(verification, original_path, lrk_path)
        return verification, (_NO_DIGEST_NOTE,)


def _preserves_mtime(original_file: InputFile, output_file: InputFile) -> bool:
    if output_file.manifest_entry is not None:
        return output_file.manifest_entry.mtime_ns == original_file.get_mtime_ns()
    return has_matching_mtime(output_file.absolute_path, original_file.absolute_path)


def _create_restored_file_result(original_file: InputFile, output_file: InputFile) -> VerifyJobResult:
    outcome = VerifyOutcome(
        Verdict.OK,
        output_file.display_path,
        input_bytes=os.path.getsize(original_file.absolute_path),
        output_bytes=os.path.getsize(output_file.absolute_path),
        is_identical=True,
    )
    return JobResult(original_file.display_path, outcome, notes=(_RESTORED_FILE_NOTE,))


def _check_match_without_digest(verification: VerificationResult, original_path: Path, lrk_path: Path) -> None:
    """Raise MismatchError unless the pixels and modification time show that `lrk_path` was made from the original."""
    if verification.violation:
        raise MismatchError(
            f"the .lrk file records no input digest, and does not match the original: {verification.violation}"
        )
    if not verification.metrics.max_error:
        return
    if not has_matching_mtime(lrk_path, original_path):
        raise MismatchError(
            "the .lrk file records no input digest, and its modification time differs from the original"
        )
    explained_variance = verification.metrics.explained
    if explained_variance < _MIN_EXPLAINED_VARIANCE:
        raise MismatchError(
            f"the .lrk file records no input digest, and explains {explained_variance:.1%} of the variance of the"
            f" original; expected at least {_MIN_EXPLAINED_VARIANCE:.0%}"
        )


def _create_failure_result(
    original_file: InputFile, verdict: Verdict, message: str, output_path: str | None = None
) -> VerifyJobResult:
    return JobResult(original_file.display_path, VerifyOutcome(verdict, output_path), error=message)
