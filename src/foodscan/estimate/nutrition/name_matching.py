"""Normalises food names, and matches them against the descriptions of a nutrient table."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from foodscan.estimate.nutrition.records import TableEntry

# SR's short descriptions abbreviate these words, but only where the field would otherwise be too long.
_ABBREVIATIONS = dict(
    pair.split("=")
    for pair in """
    appl=apple bev=beverage bf=beef bkd=baked bld=boiled bnless=boneless bnls=boneless bns=beans brld=broiled
    brsd=braised brst=breast btld=bottled bttrmlk=buttermilk chick=chicken choc=chocolate chopd=chopped chs=cheese
    cinn=cinnamon ckd=cooked cnd=canned cocnt=coconut comm=commercial commly=commercially conc=concentrate
    cond=condensed crl=cereal crm=cream dehyd=dehydrated dk=dark drk=drink drnd=drained drsng=dressing
    drumstk=drumstick enr=enriched flr=flour fr=fried frsh=fresh frstd=frosted frstng=frosting frz=frozen grn=green
    grns=greens h2o=water htd=heated imitn=imitation immat=immature inst=instant juc=juice krnls=kernels ln=lean
    lo=low lofat=lowfat lrg=large lt=light mayo=mayonnaise mshd=mashed mxd=mixed pdr=powder pln=plain
    pnappl=pineapple pnut=peanut pnuts=peanuts prep=prepared reg=regular rstd=roasted sau=sauce scrmbld=scrambled
    skn=skin sml=small sndwch=sandwich sol=solids soybn=soybean sp=species sprd=spread stmd=steamed stwd=stewed
    swt=sweet swtnd=sweetened tstd=toasted unckd=uncooked unenr=unenriched unprep=unprepared unswtnd=unsweetened
    var=varieties veg=vegetable w=with whl=whole wo=without yel=yellow
    """.split()  # noqa: SIM905
)
# A negated word becomes a distinct token, so that "with salt" and "without salt" have no token in common.
_NEGATION = re.compile(r"\b(?:without|wo/|no) ?(?:added )?(\w+)")
_IGNORED_PHRASE = re.compile(r"\((?:incl|inc ).*?(?:\)|$)|\b(?:dry|moist) heat|\bns as to [^,]*|\bpeel (?:not )?eaten")
# FNDDS before 2017 writes this for "no added fat".
_FAT_NOT_ADDED = re.compile("fat not added(?: in cooking)?")
_STOP_WORDS = {"and", "or", "with", "in", "from"}
# Cooked grains and pulses are mostly water, and have under 200 kcal per 100 g. Dry ones have over 300.
_MAX_COOKED_STAPLE_KCAL = 250
_MIN_MISSPELLING_SIMILARITY = 0.75


@cache
def tokenise_name(text: str) -> frozenset[str]:
    """Return the stemmed tokens of a name or description, without case, accents or abbreviations."""
    text = unicodedata.normalize("NFKD", text).casefold()
    text = _NEGATION.sub(r"no_\1", _FAT_NOT_ADDED.sub("no added fat", _IGNORED_PHRASE.sub("", text)))
    words = re.findall(r"\w+", re.sub("['\u0300-\u036f]", "", text))
    return frozenset(map(_stem_word, words)) - _STOP_WORDS


@cache
def _stem_word(word: str) -> str:
    """Return the common stem of a word's singular and plural: `berri` for both `berry` and `berries`."""
    if word.startswith("no_"):
        return f"no_{_stem_word(word.removeprefix('no_'))}"
    singular = re.sub(r"(?<=[oh])es$|(?<=\w\w[^su])s$", "", _ABBREVIATIONS.get(word, word))
    return re.sub(r"(?<=\w\w)(?:ie|y)$", "i", singular)


# Food groups, which USDA writes before the food's name.
_GROUP_TOKENS = tokenise_name(
    "beverages candies cereals cheese crustaceans fast foods fish game meat melons mollusks nuts seeds snacks"
)
# Qualifiers that do not change which food a name denotes.
_NEUTRAL_TOKENS = tokenise_name(
    """raw fresh cooked boiled drained without salt, no added fat, plain regular whole ripe enriched prepared nfs all
    commercial varieties types mixed species mature seeds flesh skin common meat"""
)
# Qualifiers that denote a different food, or one that is not ready to eat.
_DISQUALIFYING_TOKENS = tokenise_name(
    """meatless imitation substitute dry dried dehydrated powder mix flour unprepared uncooked concentrate pickled
    candied flourless"""
)
# Foods that absorb water in cooking. USDA lists several of them dry under the bare name, such as `Buckwheat`.
_STAPLE_TOKENS = tokenise_name(
    """amaranth barley buckwheat bulgur cornmeal couscous farina farro grits millet oats quinoa rice rye semolina
    sorghum spelt tapioca teff triticale wheat pasta macaroni spaghetti noodles beans chickpeas lentils soybeans
    split"""
)
# Qualifiers that describe how a staple was milled.
_MILLING_TOKENS = tokenise_name("grain groats hulled pearled roasted rolled quick unenriched water")
# Peas are a staple only when split.
_VARIETY_TOKENS = tokenise_name("black brown red white yellow wild kidney navy pinto mung peas durum")
_DRY_TOKENS = tokenise_name("dry dried raw uncooked")


def match_entry(name: str, entries: Sequence[TableEntry]) -> TableEntry | None:
    """Return the entry for `name` with the fewest qualifiers, or None if it is absent or ambiguous.

    Cooked food is preferred, and food without added fat. A grain or pulse is dry only if `name` says so.
    """
    query_tokens, neutral_tokens = tokenise_name(name), _NEUTRAL_TOKENS
    if is_staple_name(name):
        is_dry_query = bool(query_tokens & _DRY_TOKENS)
        query_tokens -= _DRY_TOKENS
        entries = [entry for entry in entries if _is_dry_staple(entry) == is_dry_query]
        neutral_tokens |= _MILLING_TOKENS | (_DRY_TOKENS if is_dry_query else frozenset())
    matches = [entry for entry in entries if _is_match(entry, query_tokens)]
    # `Cheese, feta` is feta, but `Cheese, cream` is not cream, because other entries begin with `Cream`.
    matches = [entry for entry in matches if _tokenise_segments(entry)[0] & query_tokens] or matches
    candidates = [(_tokenise_without_group(entry) - query_tokens, entry) for entry in matches]
    disqualifying_tokens = _DISQUALIFYING_TOKENS - neutral_tokens
    candidates = [(qualifiers, entry) for qualifiers, entry in candidates if not qualifiers & disqualifying_tokens]
    if any("cooked" in qualifiers and "canned" not in qualifiers for qualifiers, _ in candidates):
        candidates = [(qualifiers, entry) for qualifiers, entry in candidates if "raw" not in qualifiers]
    if len({qualifiers - neutral_tokens for qualifiers, _ in candidates}) > 1:
        candidates = [(qualifiers, entry) for qualifiers, entry in candidates if qualifiers <= neutral_tokens]

    def rank_candidate(candidate: tuple[frozenset[str], TableEntry]) -> tuple[bool, bool, int]:
        qualifiers, _ = candidate
        # An FNDDS entry that does not specify fat includes the average amount that cooks add. Frying implies fat.
        has_preferred_fat = ("no_fat" in qualifiers) != ("fried" in query_tokens)
        return not has_preferred_fat, "cooked" not in qualifiers, len(qualifiers)

    return min(candidates, key=rank_candidate)[1] if candidates else None


def is_staple_name(name: str) -> bool:
    """Return whether `name` denotes a grain or a pulse itself, and not a product such as `rice cake`."""
    tokens = tokenise_name(name) - _NEUTRAL_TOKENS - _MILLING_TOKENS - _VARIETY_TOKENS - _DRY_TOKENS
    return bool(tokens) and tokens <= _STAPLE_TOKENS


def find_similar_entries(name: str, entries: Sequence[TableEntry], max_count: int) -> list[TableEntry]:
    """Return up to `max_count` of `entries`, most similar to `name` first. `name` may be misspelt."""
    vocabulary = {token for entry in entries for token in tokenise_name(entry.description)}
    query_tokens = frozenset(
        corrected_token
        for token in tokenise_name(name)
        for corrected_token in difflib.get_close_matches(token, vocabulary, 1, _MIN_MISSPELLING_SIMILARITY)
    )

    def compute_distance(entry: TableEntry) -> tuple[int, bool, bool, int]:
        entry_tokens = tokenise_name(entry.description)
        qualifiers = entry_tokens - query_tokens
        return (
            len(query_tokens - entry_tokens),
            not _is_match(entry, query_tokens),
            bool(qualifiers & _DISQUALIFYING_TOKENS),
            len(qualifiers - _NEUTRAL_TOKENS),
        )

    overlapping_entries = (entry for entry in entries if query_tokens & tokenise_name(entry.description))
    return sorted(overlapping_entries, key=compute_distance)[:max_count]


def _is_dry_staple(entry: TableEntry) -> bool:
    if (energy_kcal := entry.nutrients_per_100_g.get("energy_kcal")) is not None:
        return energy_kcal > _MAX_COOKED_STAPLE_KCAL
    return "cooked" not in tokenise_name(entry.description)


def _is_match(entry: TableEntry, query_tokens: frozenset[str]) -> bool:
    """Return whether `entry` has every token and names no other food first: `Rice bran, crude` is not rice."""
    if not query_tokens - _NEUTRAL_TOKENS or not query_tokens <= tokenise_name(entry.description):
        return False
    name_segments = (
        segment for segment in _tokenise_segments(entry) if segment & query_tokens or not segment <= _GROUP_TOKENS
    )
    name_tokens = next(name_segments, query_tokens)
    # `Buckwheat groats` is buckwheat.
    return name_tokens <= query_tokens | (_MILLING_TOKENS if query_tokens & _STAPLE_TOKENS else frozenset())


def _tokenise_without_group(entry: TableEntry) -> frozenset[str]:
    return tokenise_name(entry.description) - (_tokenise_segments(entry)[0] & _GROUP_TOKENS)


def _tokenise_segments(entry: TableEntry) -> list[frozenset[str]]:
    """Return the tokens of each comma-separated segment of the description, without text in parentheses."""
    return [tokenise_name(segment) for segment in re.sub(r"\(.*?\)", "", entry.description).split(",")]
