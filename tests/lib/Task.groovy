import groovy.json.JsonOutput

// A task of the study that tests/nextflow_fixtures.py ran. nf-test pastes a test's inputs into a
// Nextflow script, so each method gives source text. A test may edit `job` first.
class Task {
    final File folder
    final Map job

    // Such as 'atlas/final', or 'qc' for a stage's only task.
    Task(String name, String study = '.') {
        def named = Study.file("${study}/work/${name}")
        folder = name.contains('/') ? named : named.listFiles()[0]
        job = Stored.json("${folder}/job.json")
    }

    String stdin() {
        "new String('${JsonOutput.toJson(job).getBytes('UTF-8').encodeBase64()}'.decodeBase64(), 'UTF-8')"
    }

    // An input that is one file or folder, or that the study lacks.
    String one(String name) {
        new File(folder, name).with { link -> link.exists() ? source(link) : '[]' }
    }

    // An input that gathers the outputs of several tasks.
    String all(String name) {
        def numbered = new File(folder, name).listFiles()?.sort { link -> link.name.tokenize('.')[0] as int }
        (numbered ?: []).collect { link -> source(name == 'parts' ? link.listFiles()[0] : link) }
    }

    // The user's own files.
    String slides(String name = 'slides') {
        Stored.json("${folder}/${name}/1/in_place.layout.json").values().collect { layout -> source(layout.name) }
    }

    // Leave only these slides in the job.
    Task only(List<String> slideIds) {
        job.sources = job.sources.findAll { each -> each.key in slideIds.collect(Study.&key) }
        this
    }

    static String source(path) {
        "file(${Stored.file(path).toPath().toRealPath().toString().inspect()})"
    }
}
