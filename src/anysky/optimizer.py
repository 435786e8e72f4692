"""`Optimizer`, for programs that want a Dag back with each task's `best_resources`."""

from collections.abc import Iterable

from anysky.client.calls import planning
from anysky.spec import left_out
from anysky.spec.sdk import Dag, OptimizeTarget, Resources


class Optimizer:
    """Plans a Dag and returns it, where `anysky.optimize` returns the plan."""

    @staticmethod
    def optimize(
        dag: Dag,
        minimize: OptimizeTarget | None = None,
        blocked_resources: Iterable[Resources] | None = None,
        quiet: bool = False,
        *,
        all_clouds: bool = False,
    ) -> Dag:
        """Prints the plan to standard error, unless `quiet`. `minimize` defaults to the Dag's own."""
        left_out.refuse(blocked_resources=blocked_resources)
        plan = planning.optimize(dag, minimize, all_clouds)
        if not quiet:
            from anysky.cli.display.plan_table import print_plan

            print_plan(plan, err=True)
        return dag
