"""gentk sample MODEL"""

from gentk.cli.flags import Command, add_flags
from gentk.cli.model_commands import RunFlag, open_model
from gentk.cli.output import print_notice, print_result
from gentk.data.reading import Reading
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import HardwareSettings, SampleSettings, get_base_settings
from gentk.plugin.spec import ModelSpec
from gentk.plugin.tasks import list_task_options


def build_command(spec: ModelSpec) -> Command:
    headings = {
        name: task.title for task in reversed(spec.sample_tasks) for name in list_task_options(task)
    }

    @add_flags(
        None,
        headings,
        model_flags=spec.sample_options,
        core=SampleSettings,
        bases=get_base_settings(spec),
        reading=Reading,
        hardware=HardwareSettings,
    )
    def sample_model(
        *,
        run: RunFlag = None,
        model_flags: OptionValues,
        core: OptionValues,
        bases: OptionValues,
        reading: OptionValues,
        hardware: OptionValues,
    ) -> None:
        from gentk.cli.progress import show_activity

        model = open_model(spec, run, {**hardware, **bases})
        from gentk.sampling import Output, Text

        def print_text_output(output: Output) -> None:
            if isinstance(output, Text):
                print_result(output.line)

        with show_activity("sampling") as listener:
            samples = model.write_samples(
                listener=listener, on_output=print_text_output, **model_flags, **core, **reading
            )
        grid = samples.directory / "grid.png"
        hint = f" Look at {grid}" if grid.exists() else ""
        print_notice(f"Wrote {samples.count} result{'s' * (samples.count != 1)}.{hint}")
        print_result(str(samples.directory))

    return sample_model
