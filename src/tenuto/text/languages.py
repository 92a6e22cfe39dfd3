"""Language codes, however they are written."""

import re

# espeak-ng cannot read these languages' usual writing.
UNSPACED_LANGUAGES = ("ja", "th", "zh", "yue")
# Piper's locale for espeak-ng voices whose country is not their own code in capitals.
_USUAL_LOCALES = (
    "ar_JO ca_ES cs_CZ cy_GB da_DK el_GR en_GB et_EE fa_IR he_IL hi_IN ja_JP ka_GE kk_KZ ko_KR "
    "lb_LU ml_IN ne_NP sl_SI sr_RS sv_SE sw_CD te_IN uk_UA vi_VN"
)
_LOCALES = {locale[:2]: locale for locale in _USUAL_LOCALES.split()}
_LOCALES |= {"cmn": "zh_CN", "es-419": "es_MX", "nb": "no_NO"}


def without_region(language: str) -> str:
    """pt for pt-br and pt_BR."""
    return re.split("[-_]", language.lower())[0]


def is_english(language: str) -> bool:
    return without_region(language) == "en"


def locale_of(language: str, stated: str | None = None) -> str:
    """As Piper and Home Assistant write it, such as en_US. A well-formed `stated` one counts."""
    if stated and re.fullmatch(r"[a-z]{2,3}_[A-Z]{2}", stated):
        return stated
    language = language.lower()
    family, region = [*re.findall(r"[a-z]+", language), "", ""][:2]
    if language not in _LOCALES and len(region) == 2:
        return f"{family}_{region.upper()}"
    return _LOCALES.get(language) or _LOCALES.get(family) or f"{family}_{family[:2].upper()}"
