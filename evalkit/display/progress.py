"""Live run progress. It reads the stored run, so it also works for a run that another process executes."""

import time
from contextlib import AbstractContextManager

from evalkit.analysis.run_scores import RunScores, ScoreState
from evalkit.analysis.summary import compute_known_mean
from evalkit.display.blocks import Block, Paragraph, ProgressBar
from evalkit.display.formatting import format_number
from evalkit.display.live import show_live_display
from evalkit.errors import format_count
from evalkit.store.run import StoredRun


def show_run_progress(run: StoredRun, show: bool | None = None) -> AbstractContextManager[None]:
    """Display the run's progress during a `with` block. If `show` is None, only in a terminal or a notebook."""
    return show_live_display(RunProgress(run).build_blocks, show)


class RunProgress:
    """Progress of one run. The rate counts only work done since the first sample, so it is correct for a recovery."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.first_sample: tuple[float, int] | None = None

    def build_blocks(self) -> list[Block]:
        # A separate `StoredRun` shares no cache with the thread that executes the run.
        run_scores = RunScores(StoredRun(self.run.store, self.run.id))
        stage_counts, columns = run_scores.stage_counts, run_scores.columns.values()
        total, pending_count = (
            sum(stage_counts.values()),
            stage_counts.get("queued", 0) + stage_counts.get("invoking", 0),
        )
        unscored_count = max((column.count_calls(ScoreState.PENDING) for column in columns), default=0)
        done_count = total - max(pending_count, unscored_count)
        parts = [run_scores.record.label, f"{total - pending_count:,}/{total:,} calls"]
        if unscored_count > pending_count:
            parts.append(f"{done_count:,} scored")
        if error_count := stage_counts.get("error", 0) + stage_counts.get("ambiguous", 0):
            parts.append(format_count(error_count, "error"))
        if scorer_error_count := sum(column.count_calls(ScoreState.SCORER_ERROR) for column in columns):
            parts.append(format_count(scorer_error_count, "scorer error"))
        means = ((column.name, compute_known_mean(column.case_values)) for column in columns)
        means_text = " · ".join(f"{name} {format_number(mean)}" for name, mean in means if mean is not None)
        progress_bar = ProgressBar(
            done_count / max(total, 1), " · ".join([*parts, *self._format_remaining_time(done_count, total)])
        )
        return [progress_bar, Paragraph(means_text, "muted")] if means_text else [progress_bar]

    def _format_remaining_time(self, done_count: int, total: int) -> list[str]:
        now = time.monotonic()
        start_time, initial_done_count = self.first_sample = self.first_sample or (now, done_count)
        if not initial_done_count < done_count < total:
            return []
        seconds = (total - done_count) * (now - start_time) / (done_count - initial_done_count)
        amount, unit = (
            (seconds, "s") if seconds < 90 else (seconds / 60, "min") if seconds < 5400 else (seconds / 3600, "h")
        )
        return [f"about {max(amount, 1):.0f} {unit} left"]
