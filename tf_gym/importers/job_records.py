"""Several records of one job: its steps, its resizings, and its copies in overlapping dumps."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

STEP = "step of a job"
REPEATED = "repeated row"

# A plus at the end is where sacct cut the id short.
_STEP = re.compile(r"batch|extern|interactive|tbd|\d+(\+\d+)?|\w*\+", re.IGNORECASE)
# A whole number after pandas or a spreadsheet: 1605.0, 1605,00 or 1.605.
_SAVED_NUMBER = re.compile(r"(\d+|\d{1,3}(?:[.,' \u00a0\u202f]\d{3})+)(?:[.,]0+)?")
_EXPONENT = re.compile(r"(\d)(?:[.,](\d{1,30}))?e\+?(\d\d?)", re.IGNORECASE)


def job_ids(cells: np.ndarray, ownerless: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tells Slurm's steps from its jobs, whose ids a program may have saved as numbers.

    Args:
        cells: Each row's id, as the file spells it.
        ownerless: The rows that lack the user whom other rows have, as sacct's steps do.

    Returns:
        The ids as Slurm spells them, which rows are steps, and which ids have lost digits.
    """
    ids, steps, rounded = cells.copy(), np.zeros(len(cells), bool), np.zeros(len(cells), bool)
    plain = np.strings.isdigit(cells)
    jobs = set() if plain.all() else set(cells[plain & ~ownerless])
    for row, cell in zip(np.flatnonzero(~plain).tolist(), cells[~plain], strict=True):
        job, dot, step = cell.rpartition(".")
        if power := _EXPONENT.fullmatch(cell):
            digits = power[1] + (power[2] or "")
            rounded[row] = len(digits) <= int(power[3])
            ids[row] = digits.ljust(int(power[3]) + 1, "0")[: int(power[3]) + 1]
        # sacct prints a job above its steps, so 7.0 is a step only where there is a job 7.
        elif job not in jobs and not ownerless[row] and (number := _SAVED_NUMBER.fullmatch(cell)):
            ids[row] = re.sub(r"\D", "", number[1])
        else:
            steps[row] = bool(dot and _STEP.fullmatch(step))
    if (unsure := ownerless & ~steps).any():
        # A spreadsheet turns the step 7.0 into 7.
        owned = set(ids[~ownerless & ~steps])
        steps[unsure] = [job in owned for job in ids[unsure]]
    return ids, steps, rounded


@dataclass
class Records:
    """A log's rows, an entry each, on one clock. NaN is unknown.

    Attributes:
        job_id: Empty where the row cannot be matched with others.
        resized: Whether the record ended because its job changed size.
        unfinished: Whether it was written before its job had ended.
    """

    job_id: np.ndarray
    submit_s: np.ndarray
    start_s: np.ndarray
    end_s: np.ndarray
    duration_s: np.ndarray
    gpus: np.ndarray
    resized: np.ndarray
    unfinished: np.ndarray

    def settle(self) -> np.ndarray:
        """Makes each second of each job count once, whatever the order of the rows.

        Changes the times in place, so that each size of a resized job starts when the one before
        it ended. Returns the rows that add nothing.
        """
        repeated = np.zeros(len(self.job_id), bool)
        for rows in self._groups():
            kept: list[int] = []
            # An earlier dump shows a job that is still running, or still waiting.
            ended = {float(self.submit_s[row]) for row in rows if not self.unfinished[row]}
            for row in rows:
                is_latest = self.duration_s[row] > 0 and float(self.submit_s[row]) not in ended
                if is_latest or not self.unfinished[row]:
                    repeated[row] = bool(kept) and self._absorb(kept[-1], row)
                    kept += [] if repeated[row] else [row]
            ran = {float(self.submit_s[row]) for row in kept}
            for row in set(rows).difference(kept):
                repeated[row] |= self.unfinished[row] and float(self.submit_s[row]) in ran
        return repeated

    def _groups(self) -> Iterator[list[int]]:
        """The rows of each id that has several, with the record that counts first in front."""
        keys = np.fromiter(map(hash, self.job_id), np.int64, len(self.job_id))
        _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
        rows = np.flatnonzero((counts[group] > 1) & (self.job_id != ""))
        longest = np.where(self.resized, self.duration_s, -self.duration_s)
        ranks = (-self.gpus, longest, ~self.resized, self.submit_s, self.start_s, keys)
        rows = rows[np.lexsort([rank[rows] for rank in ranks])]
        for part in np.split(rows, np.flatnonzero(np.diff(group[rows])) + 1):
            yield part.tolist()

    def _absorb(self, last: int, row: int) -> bool:
        """Takes from `row` the time that `last` covers. Returns whether nothing is left of it."""
        start_s, last_end_s, end_s = self.start_s[row], self._end_s(last), self._end_s(row)
        same_submit = self.submit_s[row] == self.submit_s[last]
        same_size = same_submit and self.gpus[row] == self.gpus[last]
        if math.isnan(start_s):
            return bool(same_size)
        if not start_s < last_end_s:
            if self.resized[last] and start_s == last_end_s:
                self.duration_s[row] = min(self.duration_s[row], end_s - start_s)
            # When the clocks go back, a job can seem to end before it starts.
            return bool(same_size and start_s == self.start_s[last])
        if not self.resized[last] and not same_submit and start_s >= self.submit_s[row]:
            # A step starts as it is submitted. Anything else is another job with the same number.
            return bool(start_s == self.submit_s[row])
        if end_s <= last_end_s:
            return True
        rest_s = min(self.duration_s[row], end_s - last_end_s)
        if same_size:
            # sacct --truncate cuts a job to the period of each dump.
            self.duration_s[last] += rest_s
            self.end_s[last] = end_s
            return True
        self.start_s[row], self.end_s[row], self.duration_s[row] = last_end_s, end_s, rest_s
        self.submit_s[row] = max(self.submit_s[row], last_end_s)
        return False

    def _end_s(self, row: int) -> float:
        end_s = self.end_s[row]
        return float(self.start_s[row] + self.duration_s[row] if math.isnan(end_s) else end_s)
