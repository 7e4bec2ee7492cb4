import groovy.json.JsonSlurper

// Reads what a module or the pipeline wrote, without any of histoprog's code.
class Stored {
    static File file(path) {
        new File(path.toString())
    }

    static json(path) {
        new JsonSlurper().parse(file(path))
    }

    // No cell of these tables holds a comma, but for a last one of remarks.
    static List<Map> table(path) {
        def lines = file(path).readLines()*.split(',', -1)*.toList()
        lines.tail().collect { cells -> [lines.head(), cells].transpose().collectEntries() }
    }

    // The files of a folder that have a suffix, by the rest of their names.
    static Map<String, File> files(folder, String suffix) {
        def found = file(folder).listFiles().findAll { each -> each.name.endsWith(suffix) }
        found.sort().collectEntries { each -> [each.name - suffix, each] }
    }

    static Map documents(folder) {
        files(folder, '.json').collectEntries { name, each -> [name, json(each)] }
    }

    // The names in the results folder of what a process publishes, with keys in place of slide IDs.
    static Set<String> published(process) {
        process.out.results.flatten().collect { path -> path.replaceFirst('.*/results/', '') }.toSet()
    }

    static File result(process, String name) {
        file(process.out.results.flatten().find { path -> path.endsWith("/results/${name}") } ?: "results/${name}")
    }

    // The value of a Python expression of numpy, in which `file` is an HDF5 file, and NaN is null.
    // `kept()` gives the features that a file of kept/features links to.
    static read(path, String expression) {
        evaluate(expression, [path])[0]
    }

    // The same for each such file of a folder, by key.
    static Map readEach(folder, String expression, String suffix = '.h5') {
        def found = files(folder, suffix)
        [found.keySet().toList(), evaluate(expression, found.values().toList())].transpose().collectEntries()
    }

    static header(path) {
        read(path, 'header')
    }

    static shape(path, dataset) {
        read(path, "file['${dataset}'].shape")
    }

    // Each tensor's shape, from the header of a .safetensors file.
    static Map tensors(path) {
        file(path).withInputStream { stream ->
            def length = new BigInteger(stream.readNBytes(8).toList().reverse() as byte[])
            def header = new JsonSlurper().parse(stream.readNBytes(length as int))
            header.findAll { name, _entry -> name != '__metadata__' }.collectEntries { name, entry -> [name, entry.shape] }
        }
    }

    static pixels(picture) {
        javax.imageio.ImageIO.read(file(picture)).raster
    }

    // One patient's rows of predictions.csv, by task and arm.
    static Map scores(predictions, patient) {
        table(predictions).findAll { row -> row.patient_id == patient }.collectEntries { row -> [[row.task, row.arm], row.score as double] }
    }

    static predict(model, slide, covariate, out) {
        def run = ['bin/histoprog', 'predict', '--model', model, '--covariate', covariate, '--out', out, slide]*.toString().execute()
        run.waitForProcessOutput(new StringBuffer(), System.err)
        json("${out}/prediction.json")
    }

    private static List evaluate(String expression, paths) {
        def program = """\
            import json, sys, h5py, numpy as np
            values = []
            kept = lambda: h5py.File(file.filename.replace('/kept/', '/'))['features'][:][file['source_rows'][:]]
            for file in map(h5py.File, sys.argv[1:]):
                header = json.loads(file.attrs.get('histoprog', '{}'))
                values.append(${expression})
            print(json.dumps(values, default=lambda array: np.asarray(array).tolist()).replace('NaN', 'null'))
        """.stripIndent(12)
        def python = new ProcessBuilder(['.venv/bin/python', '-c', program, *paths]*.toString())
        new JsonSlurper().parseText(python.redirectError(ProcessBuilder.Redirect.INHERIT).start().text)
    }
}
