from .api.analyze import analyze as analyze
from .api.backtest import Backtest as Backtest, backtest as backtest
from .api.estimator import ValueRegressor as ValueRegressor, returns as returns
from .api.evaluate import evaluate as evaluate
from .api.evaluate_log import evaluate_log as evaluate_log
from .api.export import export as export
from .api.fit import Fit as Fit, fit as fit
from .api.learner import Learner as Learner
from .api.predict import predict as predict
from .api.record import record as record
from .api.run import Interrupted as Interrupted, Run as Run
from .api.train import resume as resume, train as train
from .batch.methods import (
    LSPI as LSPI,
    BatchTD as BatchTD,
    CertaintyEquivalence as CertaintyEquivalence,
    FittedQ as FittedQ,
    Replay as Replay,
)
from .core.intervals import iqm as iqm
from .core.schedules import Schedule as Schedule
from .envs.comparison import check_simulator as check_simulator
from .envs.mdp import FiniteMDP as FiniteMDP
from .envs.mdp_files import read_mdp as read_mdp, write_mdp as write_mdp
from .envs.simulator import Simulator as Simulator
from .errors import (
    Diverged as Diverged,
    InputError as InputError,
    NotCompiled as NotCompiled,
    UnfamiliarRows as UnfamiliarRows,
)
from .exact.dynamic_programming import (
    best_rate as best_rate,
    policy_iteration as policy_iteration,
    policy_values as policy_values,
    value_iteration as value_iteration,
)
from .features.bases import Fourier as Fourier, Polynomial as Polynomial, Raw as Raw
from .features.bumps import RBF as RBF, Coarse as Coarse
from .features.custom import Function as Function, Matrix as Matrix
from .features.hashed import Hashed as Hashed
from .features.memory import Memory as Memory
from .features.table import Table as Table
from .features.tiles import Aggregate as Aggregate, Tiles as Tiles
from .logs.example import example_log as example_log
from .methods.parts.backups import Backup as Backup, Max as Max, Munchausen as Munchausen, Steps as Steps
from .methods.parts.exploration import Exploration as Exploration, Greedy as Greedy, Softmax as Softmax
from .methods.parts.heads import Head as Head, Mean as Mean, Quantile as Quantile
from .methods.parts.losses import Absolute as Absolute, Huber as Huber, Loss as Loss, Squared as Squared
from .methods.parts.samplers import Prioritised as Prioritised, Sampler as Sampler, Uniform as Uniform
from .methods.plan import Plan as Plan
from .models.load import load as load
from .neural.methods import (
    CNN as CNN,
    DQN as DQN,
    GRU as GRU,
    MLP as MLP,
    PQN as PQN,
    OwnNetwork as OwnNetwork,
    StreamQ as StreamQ,
)
from .online.methods import (
    GTD2 as GTD2,
    LSTD as LSTD,
    MC as MC,
    TD as TD,
    TDC as TDC,
    TDRC as TDRC,
    BellmanError as BellmanError,
    DifferentialQ as DifferentialQ,
    DifferentialSarsa as DifferentialSarsa,
    DoubleQ as DoubleQ,
    Emphatic as Emphatic,
    ExpectedSarsa as ExpectedSarsa,
    LambdaReturn as LambdaReturn,
    MCControl as MCControl,
    Q as Q,
    ResidualGradient as ResidualGradient,
    Sarsa as Sarsa,
    SwiftSarsa as SwiftSarsa,
    SwiftTD as SwiftTD,
)
from .report.build import write_report as write_report
from .study.reproduce import reproduce as reproduce
from .study.results import Study as Study
from .study.sweep import resume_sweep as resume_sweep, sweep as sweep
from .training.callback import Moment as Moment

__version__: str
from .rollout.method import Rollout as Rollout
from .solver.method import Exact as Exact
