"""The executor and scheduler plugins.

Each round of Snakemake's scheduling takes time in proportion to the jobs that wait for a core. So
the scheduler submits all ready jobs at once, and the executor queues them and limits the cores.
"""

import heapq
import itertools
import signal
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import AbstractExecutor, SubmittedJobInfo
from snakemake_interface_executor_plugins.settings import CommonSettings
from snakemake_interface_scheduler_plugins.base import SchedulerBase

# Every Snakemake command imports the plugins, whether it uses them or not.
lazy from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

lazy from smallsample.errors import format_error
lazy from smallsample.pipeline.execution import script_jobs
lazy from smallsample.pipeline.execution.client import WorkerClient
lazy from smallsample.pipeline.execution.messages import JobResult

common_settings = CommonSettings(
    non_local_exec=False,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)

# While the queue is long, the successes of small jobs are reported in batches.
_SMALL_JOB_SECONDS = 0.1
_MAX_BATCH_SIZE = 50
_dags_with_queue: WeakSet[Any] = WeakSet()


class Scheduler(SchedulerBase):  # type: ignore[misc]
    """A scheduler that leaves it to `Executor` to limit the cores of the worker's jobs."""

    def select_jobs(
        self,
        selectable_jobs: Sequence[Any],
        remaining_jobs: Sequence[Any],
        available_resources: Mapping[str, Any],
        input_sizes: Mapping[str, int],
    ) -> list[Any] | None:
        """Return the jobs to submit. With another executor, None selects the greedy scheduler."""
        if self.dag not in _dags_with_queue:
            return None
        selected_jobs, used = [], Counter[str]()
        for job in sorted(selectable_jobs, key=lambda job: -job.priority):
            required = {name: job.scheduler_resources.get(name, 0) for name in available_resources}
            is_queued = script_jobs.find_worker_script(job, self.dag.workflow) is not None
            if all(
                used[name] + required[name] <= limit or (is_queued and name == "_cores")
                for name, limit in available_resources.items()
            ):
                used.update(required)
                selected_jobs.append(job)
        return selected_jobs


class Executor(AbstractExecutor):  # type: ignore[misc]
    """An executor that runs smallsample's scripts in forks of a worker process.

    It passes other jobs, such as shell commands and jobs in conda environments, to Snakemake's
    local executor. One thread starts the queued jobs, and another receives the worker's results.
    """

    def __init__(self, workflow: Any, logger: Any) -> None:
        super().__init__(workflow, logger)
        _dags_with_queue.add(self.dag)
        self._local_executor = (
            ExecutorPluginRegistry().get_plugin("local").executor(workflow, logger)
        )
        self._worker: WorkerClient | None = None
        self._worker_jobs: dict[int, Any] = {}  # by job ID
        self._unreported_jobs: list[Any] = []
        self._sequence_numbers = itertools.count()
        self._dispatcher: threading.Thread | None = None
        self._condition = threading.Condition()  # guards the attributes below
        self._queue: list[tuple[float, int, Path, Any]] = []
        self._used_cores: dict[Any, int] = {}  # by running job
        self._has_failed = self._is_stopped = False

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        """Queue the worker's `jobs`, and start the others, for which the scheduler found cores."""
        other_jobs = []
        with self._condition:
            for job in jobs:
                if script := script_jobs.find_worker_script(job, self.workflow):
                    sort_key = (-job.priority, next(self._sequence_numbers))
                    heapq.heappush(self._queue, (*sort_key, script, job))
                else:
                    other_jobs.append(job)
                    self._used_cores[job] = job.threads
            self._condition.notify()
        self._local_executor.run_jobs(other_jobs)
        if self._dispatcher is None and self._queue:
            # Snakemake's own handler would wait for the whole queue.
            with suppress(ValueError):  # outside the main thread
                signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._dispatcher = self._start_thread(self._dispatch_jobs)

    def run_job(self, job: Any) -> None:
        """Queue or start `job`."""
        self.run_jobs([job])

    def handle_job_success(self, job: Any) -> None:
        """Release the cores of `job`."""
        with self._condition:
            if self._used_cores.pop(job, None) is not None:
                self._condition.notify()

    def handle_job_error(self, job: Any) -> None:
        """Release the cores of `job`, and start no more jobs if its failure ends the run."""
        with self._condition:
            is_retried = job.attempt <= job.restart_times
            self._has_failed |= not (is_retried or self.workflow.execution_settings.keep_going)
            self._used_cores.pop(job, None)
            self._condition.notify()

    def shutdown(self) -> None:
        """Discard the queue, and stop the worker and its jobs."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()
        if self._dispatcher:
            self._dispatcher.join()
        if self._worker:
            self._worker.close()
        self._local_executor.shutdown()

    def cancel(self) -> None:
        """Stop after an interrupt."""
        self.shutdown()

    def _start_thread(self, function: Callable[[], None]) -> threading.Thread:
        """Call `function` in a thread. If it raises an exception, the run ends with that error."""

        def call_function() -> None:
            try:
                function()
            except Exception as error:
                if isinstance(error, OSError):
                    error = WorkflowError(f"error: {format_error(error)}")
                if not self._is_stopped:
                    self.workflow.scheduler.executor_error_callback(error)

        thread = threading.Thread(target=call_function, daemon=True)
        thread.start()
        return thread

    def _dispatch_jobs(self) -> None:
        while entry := self._wait_for_next_job():
            script, job = entry
            self.run_job_pre(job)
            self.workflow.async_run(job.prepare())
            self.report_job_submission(SubmittedJobInfo(job))
            job.register()
            self._worker_jobs[job.jobid] = job
            self._get_worker().submit(script_jobs.build_request(job, script, self.workflow.config))

    def _wait_for_next_job(self) -> tuple[Path, Any] | None:
        """Reserve cores for the next job, and return its script and it, or None at shutdown."""
        with self._condition:
            while not self._is_stopped:
                job = self._queue[0][-1] if self._queue else None
                if job is not None and self._has_failed and not self._used_cores:
                    # Snakemake would otherwise wait for the queue, which it considers running.
                    raise WorkflowError(f"{len(self._queue)} queued jobs were not started.")
                if job is not None and not self._has_failed and self._has_cores_for(job):
                    self._used_cores[job] = job.threads
                    return heapq.heappop(self._queue)[2:]
                self._condition.wait()
        return None

    def _has_cores_for(self, job: Any) -> bool:
        required_cores: int = sum(self._used_cores.values()) + job.threads
        return not self._used_cores or required_cores <= int(self.workflow.resource_settings.cores)

    def _get_worker(self) -> WorkerClient:
        if self._worker is None:
            self._worker = WorkerClient.acquire(len(self.dag))
            self._start_thread(self._receive_results)
        return self._worker

    def _receive_results(self) -> None:
        for result in self._get_worker().iterate_results():
            self._finish_job(self._worker_jobs.pop(result.job_id), result)

    def _finish_job(self, job: Any, result: JobResult) -> None:
        if cause := script_jobs.find_failure(job, result):
            self._report_successes()
            script_jobs.log_crash(job, result, cause)
            self.report_job_error(SubmittedJobInfo(job), cause)
            return
        self.handle_job_success(job)  # the next job need not wait for Snakemake's bookkeeping
        if job.benchmark:
            extended = self.workflow.output_settings.benchmark_extended
            script_jobs.write_benchmark(job, result, extended)
        self._unreported_jobs.append(job)
        # Every report that readies a job makes Snakemake list all remaining jobs.
        is_small = result.seconds < _SMALL_JOB_SECONDS
        batch_size = min(len(self._queue) // 10, _MAX_BATCH_SIZE) if is_small else 0
        if len(self._unreported_jobs) >= batch_size:
            self._report_successes()

    def _report_successes(self) -> None:
        while self._unreported_jobs:
            self.report_job_success(SubmittedJobInfo(self._unreported_jobs.pop()))
