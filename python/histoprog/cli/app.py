"""The table of commands. Each imports its heavy libraries only when it runs."""

import typer

from histoprog.cli.align import align
from histoprog.cli.atlas import atlas
from histoprog.cli.attend import attend
from histoprog.cli.cells import cells
from histoprog.cli.census import census
from histoprog.cli.compare_cells import compare_cells
from histoprog.cli.contrast import contrast
from histoprog.cli.cores import cores
from histoprog.cli.count_cells import count_cells
from histoprog.cli.dearray import dearray
from histoprog.cli.effects import effects
from histoprog.cli.embed import embed
from histoprog.cli.encoders import convert_hpl, encoders, fetch_encoder
from histoprog.cli.evaluate import evaluate
from histoprog.cli.export import export
from histoprog.cli.fit import fit
from histoprog.cli.freeze import freeze
from histoprog.cli.harvest import harvest
from histoprog.cli.heatmaps import heatmaps
from histoprog.cli.illustrate import illustrate
from histoprog.cli.import_features import import_features
from histoprog.cli.maps import maps
from histoprog.cli.match import match
from histoprog.cli.nuclei import nuclei
from histoprog.cli.plan import plan, schema
from histoprog.cli.predict import predict
from histoprog.cli.pretrain import pretrain
from histoprog.cli.profile import profile
from histoprog.cli.qc import qc
from histoprog.cli.refit import refit
from histoprog.cli.regions import regions
from histoprog.cli.register import register
from histoprog.cli.report import report
from histoprog.cli.run import nextflow, run
from histoprog.cli.sample import sample
from histoprog.cli.samplesheet import samplesheet
from histoprog.cli.score import score
from histoprog.cli.screen import screen
from histoprog.cli.segment import segment
from histoprog.cli.simulate import simulate, simulate_regions, simulate_tma
from histoprog.cli.tally import tally
from histoprog.cli.tile import tile
from histoprog.cli.train import train
from histoprog.cli.train_encoder import train_encoder
from histoprog.cli.umap import umap
from histoprog.cli.weights import weights
from histoprog.cli.zoom import zoom

app = typer.Typer(
    help="From whole-slide images and outcomes to a prognosis study. Start with `run`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_PASS_THROUGH, add_help_option=False)(run)
app.command()(samplesheet)
app.command()(predict)
for command in (encoders, fetch_encoder, convert_hpl, train_encoder):
    app.command()(command)
app.command()(simulate)
app.command()(simulate_regions)
app.command()(simulate_tma)
app.command()(segment)
app.command()(align)
app.command()(cells)
app.command()(dearray)
app.command(context_settings=_PASS_THROUGH, add_help_option=False)(nextflow)
app.command()(schema)

STAGES = (
    *(plan, cores, qc, tile, weights, harvest, pretrain, embed, import_features, tally),
    *(sample, atlas, match, screen, nuclei, regions, maps, profile),
    *(census, illustrate, umap, contrast, zoom, export),
    *(register, count_cells, compare_cells),
    *(fit, train, freeze, score, attend, heatmaps),
    *(refit, effects, evaluate, report),
)
for stage in STAGES:
    app.command(rich_help_panel="Stages, which the pipeline calls")(stage)
