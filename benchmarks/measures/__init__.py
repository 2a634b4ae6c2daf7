"""Each measure has `run(quick, systems)`, which returns plain readings, and `report(readings)`, which judges them."""

from benchmarks.measures import endurance, graph, imports, kill, long, reads, speed, waiting

MEASURES = {
    module.__name__.rpartition(".")[2]: module
    for module in (speed, long, graph, kill, waiting, reads, imports, endurance)
}
