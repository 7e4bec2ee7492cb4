// Statistics from their definitions, for the expected values of tests.
class ByHand {
    static boolean close(found, expected, double within = 1e-6) {
        def (ours, theirs) = [found, expected].collect { values -> [values].flatten().collect { value -> value as double } }
        ours && ours.size() == theirs.size() && [ours, theirs].transpose().every { a, b -> Math.abs(a - b) <= within }
    }

    static double mean(Collection values) {
        values.sum { value -> value as double } / values.size()
    }

    static double median(Collection values) {
        def sorted = values.toSorted()
        mean([sorted[sorted.size().intdiv(2)], sorted[(sorted.size() - 1).intdiv(2)]])
    }

    static List standardised(List values) {
        def centred = values*.minus(mean(values))
        centred*.div(Math.sqrt(mean(centred*.power(2))))
    }

    static double distance(List x, List y) {
        Math.sqrt([x, y].transpose().sum { a, b -> ((a - b) as double)**2 })
    }

    static double correlation(List x, List y) {
        mean([standardised(x), standardised(y)].transpose().collect { a, b -> a * b })
    }

    // Harrell's C, of maps with a time, an event and a score, from pairs within a fold.
    static double concordance(Collection patients) {
        def pairs = [patients, patients].combinations().findAll { first, later -> first.fold == later.fold && first.event && first.time < later.time }
        mean(pairs.collect { first, later -> ((first.score <=> later.score) + 1) / 2 })
    }

    // The slope of Cox's log partial likelihood at `weight`, of maps with a time, an event and an x.
    static double coxScore(Collection patients, double weight) {
        patients.findAll { each -> each.event }.sum { died ->
            def atRisk = patients.findAll { each -> each.time >= died.time }*.x
            died.x - atRisk.sum { x -> x * Math.exp(weight * x) } / atRisk.sum { x -> Math.exp(weight * x) }
        }
    }
}
