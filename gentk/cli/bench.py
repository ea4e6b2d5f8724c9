"""gentk bench MODEL"""

from gentk.cli.flags import Command, add_flags
from gentk.cli.model_commands import JsonFlag, format_preset_defaults
from gentk.cli.output import print_json, print_result, print_table
from gentk.data.reading import Reading
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import BenchSettings, HardwareSettings, get_base_settings
from gentk.plugin.spec import ModelSpec


def build_command(spec: ModelSpec) -> Command:
    default_labels = format_preset_defaults(spec)

    @add_flags(
        default_labels,
        run=BenchSettings,
        model=spec.options,
        bases=get_base_settings(spec),
        reading=Reading,
        hardware=HardwareSettings,
    )
    def bench_model(
        *,
        run: OptionValues,
        as_json: JsonFlag = False,
        model: OptionValues,
        bases: OptionValues,
        reading: OptionValues,
        hardware: OptionValues,
    ) -> None:
        from gentk.api.benchmarking import bench
        from gentk.cli.progress import show_activity

        with show_activity("timing") as listener:
            result = bench(
                spec.name, listener=listener, **run, **model, **bases, **reading, **hardware
            )
        if as_json:
            return print_json(result.as_json())
        print_result(
            f"{result.model} ({result.method}), preset {result.preset}, {result.size} px, batch"
            f" {result.batch_size}, on {result.data}\n{result.hardware}: matrix products run at"
            f" {result.matrix_flops_per_second / 1e9:,.0f} GFLOP/s\n"
        )
        print_table(
            ("stage", "steps", "steps/s", "images/s", "peak memory", "GFLOP/s", "utilization"),
            (
                (
                    stage.name,
                    f"{stage.steps:,}",
                    _format_quantity(stage.steps_per_second),
                    _format_quantity(stage.images_per_second),
                    f"{stage.peak_memory_bytes / 1e9:.2f} GB",
                    _format_quantity(stage.flops_per_second / 1e9),
                    f"{stage.share:.0%}",
                )
                for stage in result.stages
            ),
        )
        one_time_costs = ", ".join(
            f"{name} {seconds:.1f} s" for name, seconds in result.once.items()
        )
        return print_result(
            f"\nOnce: {one_time_costs}"
            f"\nA full run: about {_format_quantity(result.minutes)} minutes"
            f"\nSampling: {_format_quantity(result.samples_per_second)} results/s"
        )

    return bench_model


def _format_quantity(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
