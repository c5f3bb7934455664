//! What a job gets of the cluster, and what it is told of that.

use std::time::Duration;

use batchctl_bus::JobId;

use super::cases::Rig;
use super::identity;
use crate::protocol::Report;
use crate::scheduler::Event;
use crate::scheduler::lifecycle::MAX_UNFINISHED_JOBS;
use crate::{AttemptOutcome, FindingKind, JobLimits, JobRequest, JobState, Priority, TaskOutput};

impl Rig {
    pub fn with_workers(slots: &[u32]) -> Self {
        let mut rig = Self::new();
        rig.beat(identity("shuffle", "", 0), 0);
        for (number, slots) in slots.iter().enumerate() {
            rig.beat(identity(&format!("worker-{number}"), "", 0), *slots);
        }
        rig
    }

    /// It becomes the rig's job.
    pub fn submit(&mut self, limits: JobLimits, tasks: usize) -> JobId {
        self.job = JobId::generate();
        self.apply(Event::Submitted(JobRequest { limits, ..Self::request(self.job) }));
        self.stage(tasks, &[]);
        self.job
    }

    /// Ends the oldest attempt of `worker`, so many seconds after the rig's start.
    pub fn finish_at(&mut self, second: u64, worker: usize, scan_bytes: u64) {
        let name = format!("worker-{worker}");
        let place = self.launched.iter().position(|(it, _)| it.to_string() == name).unwrap();
        let attempt = self.launched.remove(place).unwrap().1.attempt;
        self.now = Duration::from_secs(second);
        let outcome = Ok(TaskOutput { scan_bytes, ..Default::default() });
        self.apply(Event::Reported(Report { attempt, outcome, log: Vec::new() }));
    }

    fn tick_at(&mut self, second: u64) {
        self.now = Duration::from_secs(second);
        self.apply(Event::Tick);
    }

    pub fn slots_of(&self, job: JobId) -> usize {
        self.launched.iter().filter(|(_, it)| it.stage.job == job).count()
    }

    fn found(&self) -> Vec<FindingKind> {
        self.status().findings.iter().map(|it| it.kind).collect()
    }
}

#[test]
fn many_jobs_of_low_priority_leave_most_slots_to_one_of_normal() {
    let mut rig = Rig::with_workers(&[10]);
    for _ in 0..20 {
        rig.submit(JobLimits { priority: Priority::Low, ..Default::default() }, 99);
    }
    let nightly = rig.submit(JobLimits::default(), 99);
    for _ in 0..30 {
        rig.end_attempt(Ok(None));
    }
    assert_eq!(rig.slots_of(nightly), 8);
}

#[test]
fn a_lower_priority_has_turns_at_even_one_slot() {
    let mut rig = Rig::with_workers(&[1]);
    rig.submit(JobLimits { priority: Priority::High, ..Default::default() }, 99);
    let (normal, mut turns) = (rig.submit(JobLimits::default(), 99), 0);
    for _ in 0..50 {
        rig.end_attempt(Ok(None));
        turns += rig.slots_of(normal);
    }
    assert_eq!(turns, 10);
}

#[test]
fn equal_jobs_take_turns_at_one_slot() {
    let mut rig = Rig::with_workers(&[1]);
    let jobs = [(); 3].map(|()| rig.submit(JobLimits::default(), 99));
    for job in jobs.repeat(3) {
        assert_eq!(rig.slots_of(job), 1);
        rig.end_attempt(Ok(None));
    }
}

#[test]
fn a_budget_counts_running_attempts_and_outlives_a_leader() {
    let mut rig = Rig::with_workers(&[2]);
    rig.submit(JobLimits { budget_ms: Some(15_000), ..Default::default() }, 9);
    (0..2).for_each(|_| rig.finish_at(5, 0, 0));
    rig.launched.clear();
    rig.fail_over();
    rig.beat(identity("shuffle", "", 0), 0);
    rig.beat(identity("worker-0", "", 0), 2);
    rig.stage(9, &[]);
    rig.tick_at(7);
    assert_eq!((rig.status().state, rig.status().slot_ms), (JobState::Running, 14_000));
    rig.tick_at(8);
    rig.assert_failed("--budget of 15 slot-seconds");
    let attempts = rig.scheduler.detail(rig.job).unwrap().timeline.attempts;
    let [done, stopped] = [(0, 5000, AttemptOutcome::Done), (5000, 3000, AttemptOutcome::Stopped)];
    assert!(attempts.iter().map(|it| (it.3, it.4, it.5)).eq([done, done, stopped, stopped]));
}

#[test]
fn a_slow_task_is_skew_if_it_read_more_and_otherwise_its_workers_fault() {
    for (bytes, kind) in [(900, FindingKind::Skew), (100, FindingKind::Straggler)] {
        let mut rig = Rig::with_workers(&[5, 2]);
        rig.stage(7, &[]);
        (0..5).for_each(|_| rig.finish_at(1, 0, 100));
        assert_eq!(rig.found(), []);
        (0..2).for_each(|_| rig.finish_at(4, 1, bytes));
        assert_eq!(rig.found(), [kind]);
    }
}

#[test]
fn a_job_is_told_that_it_waited_for_others_or_worked_in_vain() {
    let mut rig = Rig::with_workers(&[1]);
    let first = rig.submit(JobLimits::default(), 1);
    rig.submit(JobLimits::default(), 1);
    (0..4).for_each(|second| rig.tick_at(second));
    assert_eq!(rig.found(), [FindingKind::Waiting]);
    rig.beat(identity("worker-0", "", 1), 1);
    rig.job = first;
    assert_eq!(rig.found(), [FindingKind::Rework]);
    assert_eq!(rig.scheduler.detail(first).unwrap().timeline.losses[0].at_ms, 3000);
}

#[test]
fn history_is_kept_by_count_and_by_age() {
    let mut rig = Rig::with_workers(&[1]);
    rig.scheduler.retention = crate::Retention { jobs: 2, age: Some(Duration::from_secs(60)) };
    let jobs = [(); 3].map(|()| rig.submit(JobLimits::default(), 1));
    jobs.iter().for_each(|job| rig.apply(Event::Cancelled(*job)));
    for (second, kept) in [(5, [true; 3]), (30, [false, true, true]), (70, [false; 3])] {
        rig.tick_at(second);
        assert_eq!(jobs.map(|job| rig.scheduler.status(job).is_some()), kept);
    }
}

#[test]
fn one_job_too_many_is_refused_by_name() {
    let mut rig = Rig::new();
    (1..MAX_UNFINISHED_JOBS)
        .for_each(|_| rig.apply(Event::Submitted(Rig::request(JobId::generate()))));
    let one_more = Rig::request(JobId::generate());
    assert!(rig.scheduler.earlier_job(&one_more).unwrap_err().contains("limit of 1000"));
    assert_eq!(rig.scheduler.earlier_job(&Rig::request(rig.job)), Ok(Some(rig.job)));
    rig.apply(Event::Cancelled(rig.job));
    assert_eq!(rig.scheduler.earlier_job(&one_more), Ok(None));
}
