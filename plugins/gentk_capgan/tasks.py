"""The sampling tasks, for `gentk serve` and `sample --help`."""

from gentk.plugin import Control, ImageInput, MetadataTable, SampleTask, Slider, TextBox

TASKS = (
    SampleTask(
        title="Caption",
        description="The same image and noise, captioned after adversarial training and after"
        " likelihood training.",
        controls=[
            ImageInput("input", "Image"),
            Slider(
                "beta",
                "Diversity (1/β)",
                minimum=0.05,
                maximum=2,
                step=0.05,
                default=lambda model: (
                    max(1, min(40, round(20 / model.options.get_sampling_beta()))) / 20
                ),
                convert=lambda temperature: round(1 / temperature, 3),
            ),
            Slider("n", "Captions", minimum=1, maximum=12, default=5),
            Control("seed"),
        ],
        variants=lambda model: {
            f"{name.capitalize()} captioner": {"captioner": name} for name in model.get_captioners()
        },
        outputs=(MetadataTable("captions"),),
    ),
    SampleTask(
        title="Score",
        description="The discriminator's probability that a person wrote a caption for this image.",
        controls=[
            ImageInput("input", "Image"),
            TextBox("score", "Captions, one per line", example_column="captions"),
        ],
        outputs=("grid",),
        available=lambda model: "adversarial" in model.get_captioners(),
    ),
)
