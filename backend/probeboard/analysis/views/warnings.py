"""Warnings in Chinese. They are stored as English text, so they are known by their wording."""

import re
from functools import cache

# What follows a warning's file or run. One that is not listed stays in English.
CHINESE = {
    "{0}. Its step is left out": "{0}。该 step 已略去",
    "the file is missing": "文件缺失",
    "it holds no records": "其中没有任何记录",
    "it holds no step": "其中没有任何 step",
    "the file is cut off. Its {0} complete records were used": (
        "文件被截断，已使用其中 {0} 条完整记录"
    ),
    "the file is cut off. Its complete entries were used": "文件被截断，已使用其中完整的条目",
    "the file is cut off. Its complete lines were used": "文件被截断，已使用其中完整的行",
    "the file is cut off at line {0}": "文件在第 {0} 行被截断",
    "the file is cut off or damaged": "文件被截断或已损坏",
    "this rank's run has not ended, or was killed": "该 rank 尚未结束，或已被终止",
    "it is missing, so no whole tensor was used": "文件缺失，因此未使用完整张量",
    "left out, as it has no rank and others do": "它没有 rank 而其他文件有，已略去",
    "msprobe failed to record the calls that this file lists": "msprobe 未能记录此文件列出的调用",
    "{0} tensors have no values, because the run ended before they were written": (
        "{0} 个张量没有数值，因为运行在写入之前就已结束"
    ),
    "its records are sorted by name, so the order in which they ran is lost and the first suspect "
    "may not be the cause. Use the file as msprobe wrote it": (
        "记录按名称排序，执行顺序已丢失，首个疑点未必是根因。请使用 msprobe 写出的原始文件"
    ),
    "the overflow_check task keeps only its first few non-finite calls, so the rest of the step is "
    "not in the dump": (
        "overflow_check 任务只保留最先出现的几个非有限值调用，该 step 的其余部分不在 dump 中"
    ),
    "{0} processes without a rank wrote here. They are numbered as ranks, in the order of their "
    "process ids": "有 {0} 个没有 rank 的进程写入此处，已按进程号顺序编为 rank",
    "neither dump holds values, so only the structure was compared": (
        "两份 dump 都没有数值，因此只比对了结构"
    ),
    "no step could be compared": "没有可比对的 step",
    "only {0} of {1} values have a counterpart": "{1} 个值中只有 {0} 个完成配对",
    "only {0} of {1} tensors could be checked; the dumps share no readable tensor, statistics or "
    "checksum for the rest": (
        "{1} 个张量中只有 {0} 个可以检查；其余没有两侧都可读的张量、统计量或校验和"
    ),
    "only {0} of {1} tensors have the statistics that show NaN and Inf": (
        "{1} 个张量中只有 {0} 个带有能反映 NaN 与 Inf 的统计量"
    ),
    "only {0} of {1} calls were checked": "{1} 次调用中只检查了 {0} 次",
    "it lacks {0}, so these are left out": "缺少 {0}，这些未参与比对",
    "it lacks {0}, so these are judged with no baseline": "缺少 {0}，这些在没有基线的情况下判定",
    "its {0} {1} is compared with {2} {3} of {4}": "它的 {0} {1} 与 {4} 的 {2} {3} 比对",
    "weights are renamed in {0}: {1}": "权重在 {0} 中改了名：{1}",
    "`{0}` matches nothing, since the {1} run has no {2}": (
        "`{0}` 没有匹配项，因为 {1} 运行中没有 {2}"
    ),
    "its gradients are {0} times the golden run's, as under loss scaling. They are compared with "
    "that factor divided out": "它的梯度是标杆的 {0} 倍，符合 loss 缩放的特征。比对时已除去该倍数",
    "{0} weights were rounded to 16 bits on one side": "{0} 个权重在一侧被舍入到 16 位",
    "{0} holds NaN or Inf in one run only, but the result of its module agrees": (
        "{0} 只在一次运行中含有 NaN 或 Inf，但其所在模块的结果一致"
    ),
    "rounding decides a near-tie the other way at {0}. That is no fault, but what depends on the "
    "choice differs from there on, and only a large fault can show through it": (
        "在 {0} 处，舍入使几乎并列的选择倒向另一边。这不是错误，"
        "但依赖该选择的值从此不同，只有较大的错误才能显现"
    ),
    "no call is at fault, but the model amplifies rounding until {0} differs by {1}. It may need a "
    "wider dtype": "没有调用出错，但模型放大了舍入误差，使 {0} 相差 {1}。可能需要更宽的数据类型",
    "step {0} lacks rank {1}": "step {0} 缺少 rank {1}",
    "no two of its ranks share a weight or a collective": "各 rank 之间没有共同的权重或集合通信",
    "it has no optimizer step, so gradients were not checked": "没有优化器步骤，因此未检查梯度",
    "it holds no step that trained": "其中没有实际训练过的 step",
    "{0} of its steps are not in the other run": "它有 {0} 个 step 不在另一次运行中",
    "No call was recorded in this step": "该 step 没有记录到任何调用",
    "The step ended early, with {0}": "该 step 因 {0} 提前结束",
    "{0} more warnings are not listed": "另有 {0} 条警告未列出",
}


def in_chinese(warning: str) -> str:
    for pattern, chinese in _patterns():
        if found := pattern.fullmatch(warning):
            place, *fields = found.groups()
            return f"{place}：" * bool(place) + f"{chinese.format(*fields)}。"
    return warning


@cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    """The most exact wordings come first, as a field of a vaguer one could swallow their words."""
    wordings = sorted(CHINESE, key=len, reverse=True)
    texts = ("(.+?)".join(map(re.escape, re.split(r"\{\d\}", one))) for one in wordings)
    patterns = (re.compile(rf"(?:(.+?): )?{text}\.") for text in texts)
    return [(pattern, CHINESE[one]) for pattern, one in zip(patterns, wordings, strict=True)]
