"""One session's own merits, for one destination. Of all that applies, the most cautious wins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from agentsyncd.config.model import Config, DestinationConfig, Rule
from agentsyncd.config.profiles import Profile
from agentsyncd.policy.facts import NO_DIRECTORY, Cause, Decision, Facts, History, Unknown
from agentsyncd.policy.matching import covers, touches
from agentsyncd.policy.remotes import pattern_flaw, remote_is_covered, remote_is_touched

_CAUTION = ("skip", "hold", "approve")
_EMPTY = "the log holds no conversation"
NOT_UNDERSTOOD = f"{_EMPTY} that can be read"
_NO_LOG = Unknown("its log is gone, so the paths it names are unknown")


def decide(
    agent: str, facts: Facts, destination: DestinationConfig, rules: Sequence[Rule], history: History
) -> Decision:
    """Return what a session's facts and its past allow at a destination."""
    if not facts.has_conversation:
        return Decision("skip", Cause.EMPTY, why_empty(facts.unread_lines))
    applying = [rule for rule in rules if _applies(rule, agent, destination.name)]
    decisions = [
        *_by_marker(facts, destination),
        *_by_scope(facts, destination.profile),
        *filter(None, (by_rule(rule, facts) for rule in applying)),
        *_by_history(destination, history),
    ]
    # Among holds, one for an error comes first, so that it is named and looked at again.
    decision = min(
        decisions,
        key=lambda each: (_CAUTION.index(each.action), each.cause is not Cause.UNKNOWN),
        default=_by_default(destination, history),
    )
    is_named = any(rule.action == "approve" and rule.agents for rule in applying)
    if decision.action == "approve" and not (history.is_agent_allowed or is_named):
        return Decision("hold", Cause.NEW_AGENT, f"you have not allowed sessions of {agent} to go there")
    return decision


def why_empty(unread_lines: int) -> str:
    """Say why a log gave no conversation."""
    return f"{NOT_UNDERSTOOD} (damaged or unknown lines: {unread_lines})" if unread_lines else _EMPTY


def watched_patterns(rules: Iterable[Rule], profiles: Iterable[Profile]) -> set[str]:
    """Return the patterns for which `Facts.named` must have an answer."""
    cautious = {pattern for rule in rules if rule.action != "approve" for pattern in rule.paths}
    return cautious.union(*(profile.scope.exclude_paths for profile in profiles))


def needs_remotes(config: Config) -> bool:
    """Return whether any rule or profile asks for git remotes. If none does, no git config is opened."""
    in_scopes = (profile.scope.include_remotes for profile in config.profiles.values())
    return any(rule.remotes for rule in config.rules) or any(in_scopes)


def _by_default(destination: DestinationConfig, history: History) -> Decision:
    if destination.approve == "manual":
        return Decision("hold", Cause.POLICY, 'waits for your approval (approve = "manual")')
    if destination.approve == "auto":
        return Decision("approve", Cause.POLICY, 'approved by policy (approve = "auto")')
    if history.secrets:
        return Decision("hold", Cause.POLICY, f"a secret was found and masked: {', '.join(history.secrets)}")
    return Decision("approve", Cause.POLICY, 'no secret was found (approve = "clean")')


def _by_history(destination: DestinationConfig, history: History) -> Iterator[Decision]:
    if history.is_older and not destination.backfill:
        reason = "began before this destination was added (backfill is off)"
        if history.has_grown:
            yield Decision("hold", Cause.BACKFILL, f"{reason}, and has grown since")
        else:
            yield Decision("skip", Cause.BACKFILL, reason)
    if history.hold_reason:
        yield Decision("hold", Cause.POLICY, history.hold_reason)


def _by_marker(facts: Facts, destination: DestinationConfig) -> Iterator[Decision]:
    """Hold a session that may have opted out. One that is known to have is not decided on at all."""
    if isinstance(facts.marker, Unknown) and (facts.marker.is_error or not destination.is_archive):
        yield _in_doubt(facts.marker, "an opt-out")
    elif isinstance(facts.names_marked_file, Unknown) and not destination.is_archive:
        yield _in_doubt(facts.names_marked_file, "an opt-out")
    elif facts.names_marked_file and not destination.is_archive:
        yield Decision("hold", Cause.RULE, "names a file in a folder that has a .agentsyncignore")


def _by_scope(facts: Facts, profile: Profile) -> Iterator[Decision]:
    scope, name = profile.scope, f"the scope of profile {profile.name}"
    answers: dict[str, bool | Unknown] = {}
    if scope.exclude_paths:
        excluded = _any_path(facts, scope.exclude_paths)
        answers["excludes its path"] = excluded if isinstance(excluded, Unknown) else not excluded
    if scope.include_paths:
        answers["does not include its directory"] = _all_directories(facts, scope.include_paths)
    if scope.include_remotes:
        answers["does not include its git remote"] = _all_remotes(facts, scope.include_remotes)
    for refusal, is_in_scope in answers.items():
        if isinstance(is_in_scope, Unknown):
            yield _in_doubt(is_in_scope, name)
        elif not is_in_scope:
            yield Decision("skip", Cause.RULE, f"{name} {refusal}")


def _in_doubt(fact: Unknown, name: str) -> Decision:
    cause = Cause.UNKNOWN if fact.is_error else Cause.RULE
    return Decision("hold", cause, f"{fact.cause}, and {name} depends on that")


def _applies(rule: Rule, agent: str, destination: str) -> bool:
    return agent in (rule.agents or [agent]) and destination in (rule.destinations or [destination])


def rule_matches(rule: Rule, agent: str, destination: str, facts: Facts) -> bool:
    """Return whether a rule is known to match a delivery."""
    return _applies(rule, agent, destination) and _answers(rule, facts) == [True, True]


def _answers(rule: Rule, facts: Facts) -> list[bool | Unknown]:
    on_paths, on_remotes = (
        (_all_directories, _all_remotes) if rule.action == "approve" else (_any_path, _any_remote)
    )
    return [
        on_paths(facts, rule.paths) if rule.paths else True,
        on_remotes(facts, rule.remotes) if rule.remotes else True,
    ]


def by_rule(rule: Rule, facts: Facts) -> Decision | None:
    """Return what one rule's paths and remotes make of a session, or None if they do not match."""
    if False in (answers := _answers(rule, facts)):
        return None
    name = f"{rule.action} rule {rule.number}"
    if doubts := [answer for answer in answers if isinstance(answer, Unknown)]:
        return replace(_in_doubt(max(doubts, key=lambda each: each.is_error), name), rule=rule.number)
    return Decision(rule.action, Cause.RULE, f"matches {name}", rule.number)


def _any_path(facts: Facts, patterns: Sequence[str]) -> bool | Unknown:
    for pattern in patterns:
        if facts.named.get(pattern) or any(
            touches(pattern, each.logged) or touches(pattern, each.real) for each in facts.directories
        ):
            return True
    if facts.project_unknown or not facts.directories:
        return NO_DIRECTORY
    return False if all(pattern in facts.named for pattern in patterns) else _NO_LOG


def _all_directories(facts: Facts, patterns: Sequence[str]) -> bool | Unknown:
    # The real path, so that a link inside an approved folder cannot approve what it points to.
    if not all(any(covers(pattern, each.real) for pattern in patterns) for each in facts.directories):
        return False
    return NO_DIRECTORY if facts.project_unknown or not facts.directories else True


def _any_remote(facts: Facts, patterns: Sequence[str]) -> bool | Unknown:
    answers = [remote_is_touched(pattern, remote) for pattern in patterns for remote in facts.known_remotes]
    if True in answers:
        return True
    flaws = (Unknown(f"the pattern {each!r} can never match") for each in patterns if pattern_flaw(each))
    return next((each for each in (facts.remotes, *flaws, *answers) if isinstance(each, Unknown)), False)


def _all_remotes(facts: Facts, patterns: Sequence[str]) -> bool | Unknown:
    """A session with no remote does not match. Nor does one whose remote is lost for good."""
    known = facts.known_remotes
    if not all(any(remote_is_covered(pattern, remote) for pattern in patterns) for remote in known):
        return False
    return facts.remotes if isinstance(facts.remotes, Unknown) and facts.remotes.is_error else bool(known)
