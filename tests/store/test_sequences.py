from hypothesis import settings

from tests.store.machine import Commands

TestCommands = Commands.TestCase
TestCommands.settings = settings(max_examples=6, stateful_step_count=10)
