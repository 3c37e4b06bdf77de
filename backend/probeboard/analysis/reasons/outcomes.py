"""Why a comparison that found no fault is no pass, and what would settle it."""

from probeboard.core.sentences import Sentence


class Doubt(Sentence):
    OUTCOMES_MISSING = (
        "The target has no counterpart for {count} of the golden run's outcomes: {names}. "
        "Record them, or pair them with --mapping.",
        "标杆运行的结果中有 {count} 项在待测运行中没有对应：{names}。"
        "请采集它们，或用 --mapping 配对。",
    )
    SNAPSHOTS_MISSING = (
        "The target lacks {names}. Record them, or narrow the comparison with --steps or --ranks.",
        "待测运行缺少 {names}。请采集它们，或用 --steps、--ranks 缩小比对范围。",
    )
    BACKWARD_UNRECORDED = (
        "The target shows no backward pass, and the golden run does. Record both runs alike.",
        "标杆运行有反向传播，待测运行中却没有。请以相同方式采集两次运行。",
    )
    OPTIMIZER_UNRECORDED = (
        "The target shows no optimizer's step, and the golden run does. Record both runs alike.",
        "标杆运行有优化器更新，待测运行中却没有。请以相同方式采集两次运行。",
    )
    NONFINITE_IN_BOTH = (
        "NaN or Inf is in the {name} of both runs, so they cannot be compared there. "
        "Run `probeboard overflow` on the golden run.",
        "两次运行的 {name} 都含有 NaN 或 Inf，无法比对。请对标杆运行执行 `probeboard overflow`。",
    )
    AMPLIFIED = (
        "No call stands out, but the error in the {name} is {error:percent}, and only "
        "{bound:percent} can be put down to rounding. It first passes that at {where}. "
        "Compare both runs in float32, or hold each module to its own rounding with "
        "Probe(..., reference=GOLDEN, isolate=True), where GOLDEN was captured with tensors=True.",
        "没有哪个调用明显异常，但 {name} 的误差达 {error:percent}，而舍入最多只能解释 "
        "{bound:percent}。误差在 {where} 首次超过该值。请用 float32 比对，或用 "
        "Probe(..., reference=GOLDEN, isolate=True) 逐个检验模块"
        "（GOLDEN 需以 tensors=True 采集）。",
    )
    AFTER_NEAR_TIE = (
        "Rounding decides a near-tie the other way at {where}, and then the error in the {name} is "
        "{error:percent}, which could hide a fault. Compare both runs in float32, or give the "
        "target the golden run's choices with Probe(..., reference=GOLDEN, isolate=True), where "
        "GOLDEN was captured with tensors=True.",
        "舍入使 {where} 处的近似并列得出了不同的选择，随后 {name} 的误差达 {error:percent}，"
        "可能掩盖问题。请用 float32 比对，或用 Probe(..., reference=GOLDEN, isolate=True) "
        "让待测运行沿用标杆运行的选择（GOLDEN 需以 tensors=True 采集）。",
    )
    INSENSITIVE = (
        "A fault of {size:percent} in a typical layer could have gone unseen. Record both runs "
        "with Probe, from one checkpoint, or in float32. Or capture the golden run with "
        "tensors=True, and the target with Probe(..., reference=GOLDEN, isolate=True).",
        "典型层中 {size:percent} 的错误也可能看不出来。请用 Probe 采集，从同一检查点开始，"
        "或改用 float32。也可用 tensors=True 采集标杆运行，再用 "
        "Probe(..., reference=GOLDEN, isolate=True) 采集待测运行。",
    )
    DRIFT_UNRECORDED = (
        "By step {step} the median weight differs by {error:percent}, and the updates that parted "
        "them were not recorded. Start both runs from one checkpoint, and record their first step.",
        "到第 {step} 步，权重误差的中位数为 {error:percent}，而造成差异的更新没有被记录。"
        "请让两次运行从同一检查点开始，并采集第一步。",
    )
    TF32_UNRECORDED = (
        "From {where} on, float32 products round as under TF32 or HF32, whose switch the dump does "
        "not record. Nothing else differs. Turn it off, or put `tf32: [{kinds}]` in a rules file.",
        "从 {where} 起，float32 乘法的舍入与开启 TF32 或 HF32 时相同，而数据中没有记录该开关。"
        "此外没有差异。请关闭它，或在规则文件中写入 `tf32: [{kinds}]`。",
    )
    LOSS_SCALE_UNCONFIRMED = (
        "The target's gradients are {factor:number} times the golden run's, and nothing shows that "
        "this is a loss scale. Record the optimizer's step, or put `loss_scale: {factor:number}` "
        "in a rules file.",
        "待测运行的梯度是标杆运行的 {factor:number} 倍，但无法确认这是损失缩放。"
        "请采集优化器更新，或在规则文件中写入 `loss_scale: {factor:number}`。",
    )
