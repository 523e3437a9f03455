"""English function words, by class. Contractions appear as the pieces that `words` makes."""

STOP_WORDS = frozenset(
    word
    for words in (
        # Pronouns
        "i me my myself we our ours ourselves you your yours yourself yourselves he him his",
        "himself she her hers herself it its itself they them their theirs themselves",
        # Determiners and question words
        "a an the this that these those all any both each few more most other own same some such",
        "what which who whom when where why how",
        # Auxiliaries
        "am is are was were be been being have has had having do does did doing can should will",
        # Prepositions
        "about above after against at before below between by down during for from in into of",
        "off on out over through to under until up with",
        # Conjunctions and adverbs
        "and as because but if nor or so than while",
        "again further here just no not now once only then there too very",
        # Pieces of contractions
        "d ll m ma o re s t ve y ain aren couldn didn doesn don hadn hasn haven isn mightn mustn",
        "needn shan shouldn wasn weren won wouldn",
    )
    for word in words.split()
)
