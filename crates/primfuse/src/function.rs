//! An ATen graph, and the bounded caches of what was compiled for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use primfuse_aten::{Graph, Refusal, decompose};
use primfuse_ir::Error;

use crate::compiled::Compiled;
use crate::folds::Folds;
use crate::host::{Arguments, Dynamic, Prepared, Primitives};
use crate::pattern::Pattern;
use crate::{catch_panic, statistics};

const MAX_PLANS: usize = 32;
const MAX_RECENT_CALLS: usize = 32;

/// What the graph's tracer knew beyond the graph itself.
#[derive(Clone, Debug, Default)]
pub struct Tracing {
    /// For each input. Inputs past the end are static.
    pub dynamic: Vec<Dynamic>,
    /// For each output, whether only other compiled graphs see it, so that any layout will do.
    pub private_outputs: Vec<bool>,
}

/// An ATen graph that is compiled for the arguments that it meets. Many threads may call it at once.
pub struct Function {
    graph: Graph,
    tracing: Tracing,
    folds: Option<Folds>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The oldest first.
    plans: VecDeque<Arc<Compiled>>,
    /// The latest first.
    recent: VecDeque<Arc<Prepared>>,
}

impl Function {
    pub fn new(graph: Graph, tracing: Tracing) -> Self {
        Self { graph, tracing, folds: None, cache: Mutex::default() }
    }

    /// A function whose work on its constant inputs is done once.
    pub(crate) fn frozen(graph: Graph, tracing: Tracing, folds: Folds) -> Self {
        Self { folds: Some(folds), ..Self::new(graph, tracing) }
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The call for arguments like these. It compiles if no plan serves them.
    pub fn prepare(&self, arguments: &Arguments) -> Result<Arc<Prepared>, Refusal> {
        // Only a compiled graph tells which inputs are written, so first assume that none overlaps.
        let prepared = self.find(&arguments.key, false, || Ok(()))?;
        if arguments.overlap(prepared.footprints()) {
            self.find(&arguments.key, true, || Ok(()))
        } else {
            Ok(prepared)
        }
    }

    /// The primitives of a prepared call. They are traced again, since a plan does not keep them.
    pub fn primitives(&self, prepared: &Prepared) -> Result<Primitives, Error> {
        let (pattern, guards) = Pattern::generalize(&prepared.key, &self.tracing.dynamic);
        let decomposed = catch_panic(|| decompose(&self.graph, &pattern.inputs(&prepared.key), guards))?;
        Ok(Primitives(decomposed.map_err(|refusal| refusal.error)?.program))
    }

    /// `admit` is asked about a key that no recent call had.
    pub(crate) fn find(
        &self,
        key: &[i64],
        overlap: bool,
        admit: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Arc<Prepared>, Refusal> {
        let mut cache = self.cache();
        if let Some(position) = cache.recent.iter().position(|prepared| prepared.serves(key, overlap)) {
            cache.recent.make_contiguous()[..=position].rotate_right(1);
            return Ok(cache.recent[0].clone());
        }
        let plans = cache.plans.clone();
        // Other calls go on while this one compiles. At worst two threads compile the same plan.
        drop(cache);
        admit().map_err(whole_graph)?;

        let start = Instant::now();
        let prepared = catch_panic(|| self.specialize(&plans, key, overlap));
        statistics::count_compile_time(start.elapsed());
        let prepared = Arc::new(prepared.map_err(whole_graph)??);

        let mut cache = self.cache();
        cache.recent.truncate(MAX_RECENT_CALLS - 1);
        cache.recent.push_front(prepared.clone());
        Ok(prepared)
    }

    fn specialize(
        &self,
        plans: &VecDeque<Arc<Compiled>>,
        key: &[i64],
        overlap: bool,
    ) -> Result<Prepared, Refusal> {
        let known = plans.iter().find_map(|plan| Some((plan.clone(), plan.bind(key, overlap)?)));
        let (plan, symbols) = match known {
            Some(known) => known,
            None => {
                let (plan, symbols) =
                    Compiled::new(&self.graph, &self.tracing, self.folds.as_ref(), key, overlap)?;
                statistics::count_plan();
                let plan = Arc::new(plan);
                let mut cache = self.cache();
                if cache.plans.len() == MAX_PLANS {
                    cache.plans.pop_front();
                }
                cache.plans.push_back(plan.clone());
                (plan, symbols)
            }
        };
        Prepared::new(plan, key, &symbols).map_err(whole_graph)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A failure for which no single call is to blame.
pub(crate) fn whole_graph(error: Error) -> Refusal {
    Refusal { call: None, error }
}
