// What is known of the study that tests/nextflow_fixtures.py ran, from the simulator or by counting.
class Study {
    static final String LEFT_OUT = 'D001-B'

    static File file(String name) {
        new File(".nf-test/fixtures/${name}").absoluteFile
    }

    static String key(String slideId) {
        slideId.sha256().take(16)
    }

    // The rows of the samplesheet that the reviewer kept, each with its key.
    static List<Map> slides(String cohort = null) {
        def rows = Stored.table(file('cohort/samplesheet.csv')).collect { row -> row + [key: key(row.slide_id)] }
        rows.findAll { row -> row.slide_id != LEFT_OUT && cohort in [null, row.cohort] }
    }

    // Each patient's follow-up, label, age and planted grades.
    static Map<String, Map> patients(String cohort = null) {
        def truth = Stored.json(file('cohort/truth/truth.json')).patients
        slides(cohort).groupBy { row -> row.patient_id }.collectEntries { id, own ->
            def row = own[0]
            [id, truth[id] + [keys: own*.key, time: row.time as double, event: row.event == '1', label: row.label, age: row.age as int]]
        }
    }

    // The tissue planted at a level-0 pixel: 0 is glass, 1 informative and 2 decoy.
    static Closure planted(String slideId) {
        def map = Stored.pixels(file("cohort/truth/${slideId}.png"))
        return { x, y -> map.getSample(x.intdiv(8) as int, y.intdiv(8) as int, 0) }
    }

    // The cluster that the review flags.
    static int artefact() {
        Stored.table(file('cohort/cluster_review.csv')).find { row -> row.artefact == 'yes' }.cluster as int
    }

    static int clusterCount() {
        Stored.shape(file('final/atlas.h5'), 'centroids')[0]
    }

    // Each tile's nearest centroid in the final atlas, by key.
    static Map<String, List> clusters(String features = 'kept/features') {
        def rows = features == 'features' ? "file['features'][:]" : 'kept()'
        def distances = "np.linalg.norm(((${rows} - atlas['centre']) @ atlas['axes'])[:, None] - atlas['centroids'], axis=2)"
        Stored.readEach(file(features), "(lambda atlas: ${distances}.argmin(axis=1))(h5py.File('.nf-test/fixtures/final/atlas.h5'))")
    }
}
