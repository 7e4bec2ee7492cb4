import groovy.json.JsonSlurper

// Looks inside the HDF5 files that a module wrote.
class Stored {
    static header(path) {
        python(path, "print(file.attrs['histoprog'])")
    }

    static shape(path, dataset) {
        python(path, "print(list(file['${dataset}'].shape))")
    }

    static rows(folder) {
        def program = "import sys, h5py; print(sum(len(h5py.File(name)['features']) for name in sys.argv[1:]))"
        (['.venv/bin/python', '-c', program] + files(folder, '.h5'))*.toString().execute().text.toInteger()
    }

    static List<File> files(folder, suffix) {
        new File(folder.toString()).listFiles().findAll { file -> file.name.endsWith(suffix) }.sort()
    }

    static List documents(folder) {
        files(folder, '.json').collect { file -> new JsonSlurper().parse(file) }
    }

    // One patient's rows of predictions.csv, by task and arm.
    static Map scores(table, patient) {
        def rows = new File(table.toString()).readLines()*.split(',').findAll { row -> row[4] == patient }
        rows.collectEntries { row -> [[row[1], row[2]], row[6] as double] }
    }

    static predict(model, slide, covariate, out) {
        def run = ['bin/histoprog', 'predict', '--model', model, '--covariate', covariate, '--out', out, slide]*.toString().execute()
        run.waitForProcessOutput(new StringBuffer(), System.err)
        new JsonSlurper().parse(new File("${out}/prediction.json"))
    }

    private static python(path, statement) {
        def program = "import sys, h5py; file = h5py.File(sys.argv[1]); ${statement}"
        new JsonSlurper().parseText(['.venv/bin/python', '-c', program, path]*.toString().execute().text)
    }
}
