"""`durable-pools types`: its file, under the real compiler and in the real engine."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.tools import ROOT
from tests.support import node

APP = "tests.apps.typed:workers"
EXAMPLE = ROOT / "examples" / "documents"

WORKFLOW = """
import type { WorkflowCtx } from '@dudousxd/nestjs-durable-core';
import * as steps from './steps.ts';

export default async function (ctx: WorkflowCtx) {
  const order: steps.Order = { totalCents: 250, method: { kind: 'card', last4: '4242' } };
  const receipt: steps.Receipt = await steps.paymentsChargeCard(ctx, order, { retries: 2 });
  const page = await steps.treesGrow(ctx, { name: 'leaf' });
  const leaves: steps.TreeOutput[] = page.items[0]!.children[0]!.children;
  const length: number = await steps.textsMeasure(ctx, 'four');
  const limits = [await steps.deleteStep(ctx), await steps.deleteStep(ctx, null)];
  const record: steps.Record = { counts: { 1: 2 }, prices: { EUR: 1 }, pair: [1, 'a'] };
  const nothing: null = await steps.step2faSEND(ctx, record);
  const echoes = [await steps.sayHi(ctx, 1), await steps.sdkEcho(ctx, 2)];
  const point = await steps.locate(ctx, { at: [1], anything: null });
  return { receipt, leaves, length, limits, nothing, echoes, point, nested: await steps.nest(ctx) };
}
"""

# The compiler fails on any of these lines that is not an error.
MISTAKES = """
import type { WorkflowCtx } from '@dudousxd/nestjs-durable-core';
import type { WorkflowContext } from '@dudousxd/durable-worker';
import * as steps from './steps.ts';

export async function mistakes(ctx: WorkflowCtx, other: WorkflowContext, order: steps.Order) {
  await steps.paymentsChargeCard(other, order, { retries: 2 });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, { ...order, dry_run: true });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, { ...order, totalCents: '1' });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, { ...order, currency: 'GBP' });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, { ...order, method: { kind: 'card', iban: '' } });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, { ...order, method: { last4: '' } });
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx);
  // @ts-expect-error
  await steps.paymentsChargeCard(ctx, order, { retires: 2 });
  // @ts-expect-error
  (await steps.paymentsChargeCard(ctx, order)).order_id;
  // @ts-expect-error
  await steps.textsMeasure(ctx, ['a']);
  // @ts-expect-error
  await steps.step2faSEND(ctx, { counts: { 3: 1 }, prices: {}, pair: [1, 'a'] });
  const sent = await steps.awkward(ctx, { rights: 3, address: { city: 'Oslo' } });
  // @ts-expect-error
  sent.city.length;
  // @ts-expect-error
  (await steps.sayHi(ctx, 1)).length;
}
"""


def types(*arguments, cwd=ROOT):
    command = [Path(sys.executable).with_name("durable-pools"), "types", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def generated():
    done = types(APP)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_compiler_accepts_right_calls_and_refuses_wrong_ones(generated, node_project):
    files = {"steps.ts": generated, "workflow.ts": WORKFLOW, "mistakes.ts": MISTAKES}
    files |= {f"demo/{each.name}": each.read_text() for each in EXAMPLE.glob("*.ts")}
    options = ["--strict", "--exactOptionalPropertyTypes", "--noUnusedLocals", "--noEmit"]
    options += ["--skipLibCheck", "--module", "nodenext", "--allowImportingTsExtensions"]
    command = node.command("node_modules/typescript/bin/tsc", *options, *files)

    checked = subprocess.run(command, cwd=node_project(files), capture_output=True, text=True)

    assert (checked.stdout, checked.returncode) == ("", 0)
    assert "import " not in generated
    assert "/** Charges the card, once. */\nexport function paymentsChargeCard" in generated


def test_the_engine_runs_a_workflow_that_uses_it(generated, node_project, launch, server):
    folder = node_project({"steps.ts": generated, "workflow.ts": WORKFLOW})
    steps = 'payments.charge-card,trees:grow,texts.measure,delete,2fa_SEND,say"hi",sdk.echo'
    launch(f"{steps},locate,nest", app=APP)
    with node.Engine(server.url, "-", module=str(folder / "workflow.ts")) as engine:
        (output,) = engine.outputs()
    assert output == {
        "receipt": {
            "amount": "2.5",
            "orderId": "card",
            "notes": [],
            'x": any; y': 0,
            "free": False,
        },
        "leaves": [],
        "length": 4,
        "limits": [[10], [None]],
        "nothing": None,
        "echoes": [1, 2],
        "point": [1, 0],
        "nested": {"a": {"b": 1}},
    }


@pytest.mark.parametrize(
    ("save", "code"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n", 0),
        (lambda text: text.replace("  file: string;", "  file: number;"), 1),
    ],
)
def test_check_finds_a_stale_file_however_it_was_saved(save, code, tmp_path):
    (file := tmp_path / "steps.ts").write_bytes(save((EXAMPLE / "steps.ts").read_text()).encode())
    done = types("steps:worker", "--check", file, cwd=EXAMPLE)
    changes = [line for line in done.stdout.splitlines() if line.startswith(("- ", "+ "))]
    assert (done.returncode, changes) == (code, code * ["-  file: number;", "+  file: string;"])


CLASS = "__import__('pydantic').create_model({!r}, __module__={!r}, {}=int)"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"a.b-c": "int", "a-b.c": "int"}, "the step a-b.c and the step a.b-c would both be aBC"),
        (
            {"a": CLASS.format("Line", "shop", "x"), "b": CLASS.format("Line", "bank", "y")},
            "the class shop.Line and the class bank.Line would both be Line",
        ),
        ({"a": CLASS.format("Promise", "shop", "x")}, "would both be Promise"),
    ],
)
def test_names_that_collide_are_refused(steps, message, tmp_path):
    lines = ["import durable_pools", "worker = durable_pools.Worker()"]
    for name, hint in steps.items():
        lines += [f"@worker.step({name!r})", f"def step(value: {hint}): ..."]
    (tmp_path / "app.py").write_text("\n".join(lines))
    done = types("app:worker", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
