"""A stand-in for Prometheus, which gives the same samples for far less CPU. Queries about late targets get nothing."""

import json
import multiprocessing
import re
import zlib
from collections import defaultdict
from contextlib import contextmanager

import fleet
import psutil

from joulewatch_analytics.sources.pages import parse_scrapes
from support.backends import responding


@contextmanager
def holding(*fleet_and_period):
    """Its URL and its process."""
    context = multiprocessing.get_context("spawn")
    own, theirs = context.Pipe()
    (process := context.Process(target=_serve, args=(theirs, *fleet_and_period), daemon=True)).start()
    try:
        yield own.recv(), psutil.Process(process.pid)
    finally:
        process.kill()


def _serve(pipe, gpus, start, seconds, evidence):
    names, samples = fleet.copies(gpus), defaultdict(list)
    for one in parse_scrapes(fleet.scrapes(start, seconds, evidence)):
        samples[tuple(sorted(fleet.labels_of(one).items()))] += one.samples

    def picked(query):
        matchers = re.findall(r'(\w+)(=~?)("[^"]*")', query)
        patterns = {name: re.compile(json.loads(quoted)) for name, _, quoted in matchers}
        return [one for one in samples if all(own.fullmatch(dict(one).get(name, "")) for name, own in patterns.items())]

    def ranges(series, after, until):
        def of_copy(shift):
            for labels in series:
                moved = ((time + shift, f"{value:.17g}") for time, value in samples[labels])
                if values := [sample for sample in moved if after <= sample[0] <= until]:
                    yield json.dumps({"metric": dict(labels), "values": values}, separators=(",", ":"))

        texts, packer = [",".join(of_copy(shift)) for shift in range(fleet.SHIFTS)], zlib.compressobj(1, wbits=31)
        copies = (texts[number % fleet.SHIFTS].replace(fleet.COPY, name) for number, name in enumerate(names))
        body = f'{{"status":"success","data":{{"result":[{",".join(filter(None, copies))}]}}}}'
        return [packer.compress(body.encode()), packer.flush()]

    def respond(request):
        query, result = request.fields["query"], []
        if window := re.search(r"\[(\d+)ms]$", query):
            until = float(request.fields["time"])
            return 200, ranges(picked(query), until - int(window[1]) / 1000, until), ("Content-Encoding", "gzip")
        if query.startswith("count by"):
            metrics = [dict(one)["__name__"] for one in picked(query)]
            result = [
                {"metric": {"__name__": own}, "value": [0, metrics.count(own) * len(names)]} for own in {*metrics}
            ]
        return 200, {"status": "success", "data": {"result": result}}

    with responding(respond) as url:
        pipe.send(url)
        pipe.recv()
