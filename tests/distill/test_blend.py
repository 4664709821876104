import torch

from compress.distill.blend import blended


def test_a_blend_lies_between_and_leaves_both_ends_alone(teacher):
    after = teacher.copy()
    for tensor in after.module.state_dict().values():
        tensor += 4
    between = blended(teacher, after, 0.25).module.state_dict()
    for name, start in teacher.module.state_dict().items():
        torch.testing.assert_close(between[name], start + (1 if start.is_floating_point() else 4))
        torch.testing.assert_close(after.module.state_dict()[name], start + 4)
