//! Performs the effects of each leader's scheduler. There is no lease here: a replaced leader
//! goes on as if nothing had happened, and only fencing stands in its way.

use std::collections::BTreeMap;
use std::time::Duration;

use batchctl_bus::{JobId, StageId};
use rand::Rng;

use super::world::{At, Process, World};
use crate::engine::StageResult;
use crate::scheduler::{Effect, Event, Record, Scheduler};
use crate::{ErrorClass, FinalStep};

pub struct Leader {
    pub process: Process,
    pub scheduler: Scheduler,
    pub is_failing: bool,
    unstored: Vec<(JobId, Record)>,
    stored: u64,
    /// For each step of a job: its stage once asked for, and whether it has passed its barrier.
    planners: BTreeMap<JobId, Vec<Option<(StageId, bool)>>>,
}

impl World {
    pub fn elect(&mut self) {
        let (leader, process) = (self.leaders.len(), Process::default());
        let mut scheduler = Scheduler::new(leader as u64 + 1, String::new());
        scheduler.short_task = std::time::Duration::from_millis(700);
        self.leaders.push(Leader {
            process,
            scheduler,
            is_failing: false,
            unstored: Vec::new(),
            stored: 0,
            planners: BTreeMap::new(),
        });
        self.compact_journal();
        let stored = serde_json::to_string(&self.journal).unwrap();
        self.apply(leader, Event::Elected(serde_json::from_str(&stored).unwrap()));
        self.tick(leader);
    }

    /// Kills the leader, or freezes it until `thaw`. Another takes over.
    pub fn fail_over(&mut self, thaw: Option<Duration>) {
        let leader = self.leaders.len() - 1;
        let Leader { process, is_failing, .. } = &mut self.leaders[leader];
        (process.is_dead, process.frozen_until, *is_failing) =
            (thaw.is_none(), thaw.unwrap_or_default(), true);
        if thaw.is_none() && self.random.random_bool(0.3) {
            let is_first = |(_, record): &(_, Record)| {
                matches!(record, Record::Submitted { .. } | Record::Progress(_))
            };
            let kept = self.journal.iter().rposition(is_first).map_or(0, |last| last + 1);
            let kept = self.random.random_range(kept..=self.journal.len());
            for (job, _) in self.journal.split_off(kept) {
                self.job(job).lost_its_tail = true;
            }
        }
        self.later(500..3500, At::Anywhere, Self::elect);
        self.later(12_000..13_000, At::Anywhere, move |world| {
            world.leaders[leader].process.is_dead = true
        });
    }

    fn tick(&mut self, leader: usize) {
        self.apply(leader, Event::Tick);
        self.send(At::Leader(leader), move |world| world.apply(leader, Event::Echo));
        self.later(500..501, At::Leader(leader), move |world| world.tick(leader));
    }

    pub fn apply(&mut self, leader: usize, event: Event) {
        let scheduler = &mut self.leaders[leader].scheduler;
        let effects = scheduler.apply(event, self.now);
        scheduler.assert_invariants();
        effects.into_iter().for_each(|effect| self.perform(leader, effect));
    }

    fn perform(&mut self, leader: usize, effect: Effect) {
        let here = At::Leader(leader);
        match effect {
            Effect::Record(job, record) => {
                self.leaders[leader].unstored.push((job, record));
                self.later(0..100, here, move |world| world.store(leader));
            }
            Effect::Plan { job, .. } => {
                let steps = vec![None; self.job(job).steps.len()];
                assert!(
                    self.leaders[leader].planners.insert(job, steps).is_none(),
                    "planned twice"
                );
                self.later(0..100, here, move |world| world.plan_further(leader, job));
            }
            Effect::Announce { job, result } => self.announce(leader, job, result),
            Effect::Commit { job, staged } => self.later(0..600, here, move |world| {
                let is_published = world.job(job).commit(&staged);
                let outcome =
                    is_published.then_some(()).ok_or(ErrorClass::User.because("files are gone"));
                world.later(0..100, here, move |it| {
                    it.apply(leader, Event::Committed { job, outcome: outcome.clone() })
                });
            }),
            Effect::CleanUp { job, .. } => self.later(0..100, here, move |world| {
                world.job(job).staged.clear();
                world.apply(leader, Event::CleanedUp(job));
            }),
            Effect::StopPlanner(_)
            | Effect::Notify(_)
            | Effect::Rewrite(..)
            | Effect::Forget(_) => {}
            for_a_node => self.order(leader, for_a_node),
        }
    }

    fn store(&mut self, leader: usize) {
        let is_latest = leader + 1 == self.leaders.len();
        let state = &mut self.leaders[leader];
        if is_latest && !state.unstored.is_empty() {
            state.stored += state.unstored.len() as u64;
            self.journal.append(&mut state.unstored);
            let stored = state.stored;
            self.later(0..10, At::Leader(leader), move |it| {
                it.apply(leader, Event::Recorded(stored))
            });
        }
    }

    fn announce(&mut self, leader: usize, job: JobId, result: StageResult) {
        let StageResult { stage, sizes, .. } = result;
        // A planner that has restarted hears of the stage when it asks for it again.
        if !self.leaders[leader].scheduler.jobs[&job].stages[stage.index()].is_requested {
            return;
        }
        let steps = self.leaders[leader].planners.get_mut(&job).unwrap();
        let step =
            steps.iter().position(|step| *step == Some((stage, false))).expect("one barrier");
        steps[step] = Some((stage, true));
        // Its inputs may have readers still to come, which must then have them recomputed.
        if self.random.random_bool(0.2) {
            let stages =
                self.leaders[leader].scheduler.jobs[&job].stages[stage.index()].spec.inputs.clone();
            self.later(0..100, At::Leader(leader), move |world| {
                world.apply(leader, Event::Released { job, stages: stages.clone() })
            });
        }
        // Each task writes one row.
        let tasks = u64::from(self.job(job).steps[step].tasks);
        assert!(
            sizes.iter().all(|size| size.rows == tasks),
            "a task was counted twice or not at all"
        );
        self.later(0..100, At::Leader(leader), move |world| world.plan_further(leader, job));
    }

    /// Asks for one stage whose inputs have passed their barriers, in no fixed order.
    fn plan_further(&mut self, leader: usize, job: JobId) {
        let is_planning = self.leaders[leader].scheduler.stage_for(job, "").is_some();
        if is_planning && self.random.random_bool(0.02) {
            self.leaders[leader].planners.get_mut(&job).unwrap().fill(None);
            self.apply(leader, Event::PlannerRestarted(job));
            return self.later(0..1000, At::Leader(leader), move |it| it.plan_further(leader, job));
        }
        let steps = self.leaders[leader].planners[&job].clone();
        let passed =
            |step: &usize| steps[*step].filter(|(_, passed)| *passed).map(|(stage, _)| stage);
        let first = self.random.random_range(0..steps.len());
        let workload = self.job(job);
        let mut waiting =
            (first..steps.len()).chain(0..first).filter(|step| steps[*step].is_none());
        let ready = waiting.find_map(|step| {
            let inputs = workload.steps[step].inputs.iter().map(passed).collect::<Option<_>>()?;
            Some((step, workload.spec(step, inputs)))
        });
        let stages = (0..steps.len()).map(|step| passed(&step)).collect::<Option<Vec<_>>>();
        if let Some(stages) = stages {
            let deliver =
                FinalStep::Deliver { stage: stages[stages.len() - 1], schema: Default::default() };
            let outcome = Ok(if workload.prints() { deliver } else { FinalStep::Publish });
            self.apply(leader, Event::Planned { job, outcome });
        } else if let Some((step, spec)) = ready {
            // Cheaper than the real hash, and as unique.
            let (hash, state) = (format!("{step} {:?}", spec.inputs), &mut self.leaders[leader]);
            let Some(stage) = state.scheduler.stage_for(job, &hash) else { return };
            state.planners.get_mut(&job).unwrap()[step] = Some((stage, false));
            self.apply(leader, Event::StagePlanned { job, spec, hash });
            self.later(0..20, At::Leader(leader), move |world| world.plan_further(leader, job));
        }
    }
}
