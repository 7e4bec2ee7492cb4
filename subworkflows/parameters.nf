// Which of Nextflow's parameters are meant for the plan. A site's config brings others of its own.
// pipeline/preflight.py does the same for `histoprog check`.

include { readJson } from './inputs'
include { device } from './site'

def parameterGroups() {
    return readJson(projectDir.resolve('nextflow_schema.json'))['$defs'].values()
}

def isMeantForASite(name) {
    def reading = java.util.regex.Pattern.compile("params\\.${java.util.regex.Pattern.quote(name)}\\b(?!\\s*=[^=])")
    return name ==~ /config_profile_\w+|max_(cpus|memory|time)/ || workflow.configFiles.any { config -> config.getText('UTF-8').find(reading) }
}

// On the command line or in a params file. Nextflow may have turned its dashes into capitals.
def wasTyped(name) {
    def named = workflow.commandLine.find(/-params-file[ =]('[^']*'|\S+)/) { _option, path -> path.replace("'", '') }
    def listed = named && !named.contains('://') ? file(named, glob: false).getText('UTF-8').findAll(/[\w-]+(?=["']?\s*:)/) : []
    return (workflow.commandLine.findAll(/ --[\w-]+/) + listed).any { word -> word.replaceAll(/[ -]/, '').equalsIgnoreCase(name.replace('-', '')) }
}

// The plan refuses those that it does not know. An nf-core config also sets some for other pipelines.
def parametersForPlan() {
    def known = parameterGroups().collectMany { group -> group['properties'].keySet() }
    def (ours, others) = params.keySet().findAll { name -> name != 'help' && params[name] != null }.split { name -> name in known }
    def hasSiteConfig = others.any { name -> name.startsWith('config_profile_') }
    def (mistaken, unused) = others.findAll { name -> !isMeantForASite(name) }.split { name -> !hasSiteConfig || wasTyped(name) }
    if (unused) {
        log.info("A config sets parameters that histoprog does not use: ${unused.join(', ')}.")
    }
    return new TreeMap((ours + mistaken).collectEntries { name -> [name, params[name]] } + (device() == 'auto' ? [:] : [device: device()]))
}

// Nextflow gives a flag without a value the text "true", and drops a word that follows a value.
// It adds such a word itself, "true", after -stub-run.
def slipsOfTyping(strayWords) {
    def flags = parameterGroups().collectMany { group -> group['properties'].keySet() }.findAll { name ->
        params.containsKey(name) && params[name].toString() == 'true' && workflow.commandLine.find(" --${name}( (?!'?(?i:true))|\$)")
    }
    return flags.collect { name -> "--${name} has no value. Give one after it." } +
        (strayWords - ['', 'true']).collect { word -> "\"${word}\" belongs to no parameter. Put commas, and no spaces, between the items of a list." }
}
