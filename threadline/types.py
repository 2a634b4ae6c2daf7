"""Every type that a public call returns, takes or raises. Import them from here: where each is defined may change."""

from typing import TYPE_CHECKING

from threadline import lazy

if TYPE_CHECKING:
    from threadline.api.client import Client as Client
    from threadline.api.plugin import Threadline as Threadline
    from threadline.api.session import Session as Session
    from threadline.diagnosis.compare import (
        Comparison as Comparison,
        Item as Item,
        Row as Row,
        Side as Side,
        StateDifference as StateDifference,
    )
    from threadline.diagnosis.findings import Finding as Finding, Group as Group, Place as Place
    from threadline.diagnosis.journal import Event as Event, Journal as Journal
    from threadline.diagnosis.patterns.detectors import Detector as Detector
    from threadline.diagnosis.replay.rerun import Divergence as Divergence, Replay as Replay
    from threadline.edges.housekeeping.reports import (
        Deleted as Deleted,
        Erased as Erased,
        Loss as Loss,
        Overlap as Overlap,
        Pruned as Pruned,
        Rebuilt as Rebuilt,
        Schedule as Schedule,
    )
    from threadline.edges.mcp import MCPServer as MCPServer
    from threadline.edges.memory.stored import StoredMemory as StoredMemory
    from threadline.edges.models.provider import Provider as Provider, ProviderReply as ProviderReply
    from threadline.edges.models.wire import Request as Request
    from threadline.edges.store.memories import MemoryUse as MemoryUse
    from threadline.edges.temporal.child import SessionResult as SessionResult
    from threadline.errors import (
        Blocked as Blocked,
        DamagedJournal as DamagedJournal,
        DefinitionError as DefinitionError,
        EmbeddingFailed as EmbeddingFailed,
        ForkWarning as ForkWarning,
        InvalidArguments as InvalidArguments,
        MemoryConflict as MemoryConflict,
        ModelFailure as ModelFailure,
        NewerFormat as NewerFormat,
        NotFound as NotFound,
        NoWorker as NoWorker,
        Paused as Paused,
        Refused as Refused,
        ServerUnavailable as ServerUnavailable,
        SettingError as SettingError,
        StoreError as StoreError,
        StoreUnavailable as StoreUnavailable,
        ThreadlineError as ThreadlineError,
        ToolError as ToolError,
        Unconfirmed as Unconfirmed,
        Unexpected as Unexpected,
        Unsettled as Unsettled,
        WrongKey as WrongKey,
        WrongStore as WrongStore,
    )
    from threadline.hosts.importing import ImportReport as ImportReport, ThreadResult as ThreadResult
    from threadline.journal.checkpoint import Checkpoint as Checkpoint
    from threadline.journal.entries import (
        Aborted as Aborted,
        AnswerWritten as AnswerWritten,
        Asked as Asked,
        Attempted as Attempted,
        BreakpointsSet as BreakpointsSet,
        Called as Called,
        Cancelled as Cancelled,
        Changed as Changed,
        Corrected as Corrected,
        Decided as Decided,
        Defined as Defined,
        Edited as Edited,
        Entry as Entry,
        Escalated as Escalated,
        EventRefused as EventRefused,
        Failed as Failed,
        Faulted as Faulted,
        Finished as Finished,
        Forked as Forked,
        FrameOpened as FrameOpened,
        GaveUp as GaveUp,
        Given as Given,
        HandedOff as HandedOff,
        Ignored as Ignored,
        InlineCall as InlineCall,
        Instructed as Instructed,
        InvariantBroken as InvariantBroken,
        InvariantMended as InvariantMended,
        Joined as Joined,
        KeptWritesMerged as KeptWritesMerged,
        Late as Late,
        LimitsRaised as LimitsRaised,
        MapOpened as MapOpened,
        MemoryRef as MemoryRef,
        MemoryUsed as MemoryUsed,
        Migrated as Migrated,
        Notified as Notified,
        Opened as Opened,
        Planned as Planned,
        Prompted as Prompted,
        Question as Question,
        Received as Received,
        Rechecked as Rechecked,
        Reset as Reset,
        Resumed as Resumed,
        RetrySet as RetrySet,
        Routed as Routed,
        Saved as Saved,
        Settled as Settled,
        Stopped as Stopped,
        ThreadOpened as ThreadOpened,
        Trimmed as Trimmed,
        TurnEnded as TurnEnded,
        TurnStarted as TurnStarted,
        Undone as Undone,
        Voted as Voted,
        WriteKept as WriteKept,
    )
    from threadline.journal.kinds import StepKind as StepKind
    from threadline.journal.records import (
        Api as Api,
        Approvers as Approvers,
        AskDecision as AskDecision,
        Attachment as Attachment,
        Call as Call,
        Definition as Definition,
        Difference as Difference,
        Failure as Failure,
        Fault as Fault,
        IfBusy as IfBusy,
        Message as Message,
        Native as Native,
        OpenAsk as OpenAsk,
        Reply as Reply,
        Status as Status,
        StepSpec as StepSpec,
        ToolSpec as ToolSpec,
        Usage as Usage,
    )
    from threadline.logic.alerts import Alert as Alert, AlertHook as AlertHook
    from threadline.logic.programs.agent import Agent as Agent, Instructions as Instructions
    from threadline.logic.programs.context import (
        Context as Context,
        Memory as Memory,
        MemoryItem as MemoryItem,
        Namespace as Namespace,
    )
    from threadline.logic.programs.files import File as File
    from threadline.logic.programs.graph import (
        Graph as Graph,
        GraphStep as GraphStep,
        Migration as Migration,
    )
    from threadline.logic.programs.guards import Check as Check, ErrorHandler as ErrorHandler
    from threadline.logic.programs.hosted import Rules as Rules
    from threadline.logic.programs.options import (
        Approval as Approval,
        Duration as Duration,
        Hook as Hook,
        Limits as Limits,
        Model as Model,
        Notice as Notice,
        Retry as Retry,
        Window as Window,
    )
    from threadline.logic.programs.places import Target as Target
    from threadline.logic.programs.program import Invariant as Invariant, Program as Program
    from threadline.logic.programs.returns import (
        Abort as Abort,
        Ask as Ask,
        Goto as Goto,
        Sleep as Sleep,
        Wait as Wait,
    )
    from threadline.logic.programs.tool import (
        ApprovalRule as ApprovalRule,
        Parameters as Parameters,
        Tool as Tool,
        ToolOptions as ToolOptions,
        Toolset as Toolset,
    )
    from threadline.logic.progress import (
        KeptEvent as KeptEvent,
        MapProgress as MapProgress,
        OpenWait as OpenWait,
    )
    from threadline.logic.prompts import ModelInput as ModelInput
    from threadline.logic.sent import SentSignal as SentSignal
    from threadline.logic.spans.span import Span as Span, SpanEvent as SpanEvent, SpanLink as SpanLink
    from threadline.logic.state import State as State
    from threadline.logic.streaming import StreamEvent as StreamEvent
    from threadline.logic.typed.hints import Dataclass as Dataclass
    from threadline.logic.views import (
        Change as Change,
        CheckpointView as CheckpointView,
        SessionAsk as SessionAsk,
        SessionView as SessionView,
    )
    from threadline.testing.collector import Collector as Collector, ReceivedSpan as ReceivedSpan
    from threadline.testing.model import ModelRequest as ModelRequest, ScriptedModel as ScriptedModel
    from threadline.testing.model_replies import (
        Answer as Answer,
        HttpError as HttpError,
        Raw as Raw,
        ToolCall as ToolCall,
    )
    from threadline.testing.server import Server as Server
    from threadline.testing.serverless.client import LocalClient as LocalClient
    from threadline.testing.workers import WorkerProcess as WorkerProcess
    from threadline.web.sign_in.settings import Oidc as Oidc

_HOMES = {
    "api.client": "Client",
    "api.plugin": "Threadline",
    "api.session": "Session",
    "diagnosis.compare": "Comparison Item Row Side StateDifference",
    "diagnosis.findings": "Finding Group Place",
    "diagnosis.journal": "Event Journal",
    "diagnosis.patterns.detectors": "Detector",
    "diagnosis.replay.rerun": "Divergence Replay",
    "edges.housekeeping.reports": "Deleted Erased Loss Overlap Pruned Rebuilt Schedule",
    "edges.mcp": "MCPServer",
    "edges.memory.stored": "StoredMemory",
    "edges.models.provider": "Provider ProviderReply",
    "edges.models.wire": "Request",
    "edges.store.memories": "MemoryUse",
    "edges.temporal.child": "SessionResult",
    "errors": (
        "DamagedJournal DefinitionError ForkWarning InvalidArguments MemoryConflict NewerFormat NoWorker "
        "NotFound Refused ServerUnavailable SettingError StoreError StoreUnavailable ThreadlineError "
        "ToolError WrongStore Blocked EmbeddingFailed ModelFailure Paused Unconfirmed Unexpected Unsettled WrongKey"
    ),
    "hosts.importing": "ImportReport ThreadResult",
    "journal.checkpoint": "Checkpoint",
    "journal.entries": (
        "AnswerWritten Asked Attempted BreakpointsSet Cancelled Changed Corrected Decided Defined Edited "
        "Entry Failed Faulted Finished Forked GaveUp Ignored Instructed InvariantBroken InvariantMended "
        "LimitsRaised MemoryRef MemoryUsed Migrated Opened Planned Prompted Question Received Rechecked "
        "Resumed RetrySet Routed Settled ThreadOpened Trimmed TurnEnded TurnStarted "
        "KeptWritesMerged Late WriteKept HandedOff Joined "
        "Called Reset Aborted Escalated EventRefused FrameOpened MapOpened Notified Undone Voted "
        "Given InlineCall Saved Stopped"
    ),
    "journal.kinds": "StepKind",
    "journal.records": (
        "Api Call Definition Difference Fault Message Native OpenAsk Reply Status StepSpec ToolSpec Usage "
        "Approvers AskDecision Attachment Failure IfBusy"
    ),
    "logic.alerts": "Alert AlertHook",
    "logic.programs.agent": "Agent Instructions",
    "logic.programs.context": "Context Memory MemoryItem Namespace",
    "logic.programs.files": "File",
    "logic.programs.graph": "Graph GraphStep Migration",
    "logic.programs.guards": "Check ErrorHandler",
    "logic.programs.options": "Approval Duration Hook Limits Model Notice Retry Window",
    "logic.programs.places": "Target",
    "logic.programs.program": "Invariant Program",
    "logic.programs.hosted": "Rules",
    "logic.programs.tool": "ApprovalRule Parameters Tool ToolOptions Toolset",
    "logic.programs.returns": "Abort Ask Goto Sleep Wait",
    "logic.progress": "KeptEvent MapProgress OpenWait",
    "logic.prompts": "ModelInput",
    "logic.sent": "SentSignal",
    "logic.spans.span": "Span SpanEvent SpanLink",
    "logic.state": "State",
    "logic.streaming": "StreamEvent",
    "logic.typed.hints": "Dataclass",
    "logic.views": "Change CheckpointView SessionAsk SessionView",
    "testing.collector": "Collector ReceivedSpan",
    "testing.model": "ModelRequest ScriptedModel",
    "testing.model_replies": "Answer HttpError Raw ToolCall",
    "testing.server": "Server",
    "testing.serverless.client": "LocalClient",
    "testing.workers": "WorkerProcess",
    "web.sign_in.settings": "Oidc",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = lazy.exports(globals(), _HOMES)
