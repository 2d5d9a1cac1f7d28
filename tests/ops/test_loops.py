import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jhough.ops.loops import work_through


@pytest.mark.parametrize("width", [1, 3, 7])
def test_work_through_gives_each_item_its_own_steps(width):
    """Collatz's sequences differ in length, and an item may grow more urgent again."""
    starts = [6, 1, 7, 2, 9, 3, 16]

    def step(items):
        value, steps = items
        return jnp.where(value % 2 == 1, 3 * value + 1, value // 2), steps + 1

    def urgency(items):
        return jnp.where(items[0] == 1, -1, items[0] % 3)

    start = np.float32(starts), np.zeros(7, np.int32)
    values, steps = jax.jit(lambda items: work_through(step, urgency, items, width))(start)
    assert values.tolist() == [1] * 7
    assert steps.tolist() == [8, 0, 16, 1, 19, 7, 4]
