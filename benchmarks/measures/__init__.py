"""Each measure has `run(quick, systems)`, which returns plain readings, and `report(readings)`, which judges them."""

from benchmarks.measures import (
    billed,
    busy,
    customer,
    databases,
    endurance,
    fan_out,
    graph,
    hosted,
    imports,
    kill,
    long,
    maps,
    reads,
    release,
    slow,
    speed,
    streams,
    waiting,
    wide,
)

MEASURES = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        *(speed, long, slow, fan_out, databases, hosted, graph, kill, busy, billed, wide, maps, streams),
        *(waiting, release, reads, customer, imports, endurance),
    )
}
