import groovy.json.JsonSlurper

// Looks inside the HDF5 files that a module wrote.
class Stored {
    static header(path) {
        python(path, "print(file.attrs['histoprog'])")
    }

    static shape(path, dataset) {
        python(path, "print(list(file['${dataset}'].shape))")
    }

    static List<File> files(folder, suffix) {
        new File(folder.toString()).listFiles().findAll { file -> file.name.endsWith(suffix) }.sort()
    }

    static List documents(folder) {
        files(folder, '.json').collect { file -> new JsonSlurper().parse(file) }
    }

    private static python(path, statement) {
        def program = "import sys, h5py; file = h5py.File(sys.argv[1]); ${statement}"
        new JsonSlurper().parseText(['.venv/bin/python', '-c', program, path]*.toString().execute().text)
    }
}
