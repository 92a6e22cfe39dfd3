"""How each language of the published model was written out for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from tenuto.errors import InputError, install_command

_SYMBOLS = "&@%#$£€°"


@dataclass(frozen=True)
class Language:
    """Lists are separated by commas.

    `symbol_words` name & @ % # $ £ € and °, in that order. `ordinal_endings` follow digits, and
    may include a dot. num2words knows the `currencies`, and puts `before_cents` between their
    units. `longest` is the most characters, once written out, that the model speaks at once.
    """

    symbol_words: str = ""
    short_forms: str = ""
    ordinal_endings: str = ""
    thousands: str = "."
    currencies: str = ""
    before_cents: str = ", "
    longest: int = 220

    @property
    def symbols(self) -> Mapping[str, str]:
        return (
            dict(zip(_SYMBOLS, self.symbol_words.split(","), strict=True))
            if self.symbol_words
            else {}
        )

    @property
    def abbreviations(self) -> Mapping[str, str]:
        return dict(pair.split("=") for pair in self.short_forms.split(",") if pair)


LANGUAGES = {
    "en": Language(
        "and,at,percent,hash,dollar,pound,euro,degree",
        # The model learned "Mrs." by this spelling.
        "capt.=captain,co.=company,col.=colonel,dr.=doctor,drs.=doctors,esq.=esquire,ft.=fort,"
        "gen.=general,hon.=honorable,jr.=junior,lt.=lieutenant,ltd.=limited,maj.=major,"
        "mr.=mister,mrs.=misess,rev.=reverend,sgt.=sergeant,st.=saint",
        "st,nd,rd,th",
        thousands=",",
        currencies="$£€",
        longest=250,
    ),
    "es": Language(
        "y,arroba,por ciento,numeral,dolar,libra,euro,grados",
        "co.=compañía,dr.=doctor,dra.=doctora,jr.=junior,ltd.=limitada,sr.=señor,sra.=señora,"
        "st.=santo",
        "a,as,er,o,os,ª,º",
        currencies="$£€",
        before_cents=" con ",
    ),
    "fr": Language(
        "et,arobase,pour cent,dièse,dollar,livre,euro,degrés",
        "co.=compagnie,dr.=docteur,jr.=junior,ltd.=limitée,mme.=madame,mr.=monsieur,st.=saint",
        "e,er,re,ème,ª,º",
        currencies="$£€",
        before_cents=" et ",
        longest=250,
    ),
    "de": Language(
        "und,at,prozent,raute,dollar,pfund,euro,grad",
        "co.=firma,dr.=doktor,fr.=frau,jr.=junior,st.=sankt",
        ".,ª,º",
        currencies="$£€",
        before_cents=" und ",
        longest=250,
    ),
    "it": Language(
        "e,chiocciola,per cento,cancelletto,dollaro,sterlina,euro,gradi",
        "co.=compagnia,dr.=dottore,jr.=junior,ltd.=limitata,sig.=signore,sig.ra=signora,st.=santo",
        "a,e,i,o,ª,º,°",
        currencies="$£€",
        before_cents=" e ",
        longest=210,
    ),
    "pt": Language(
        "e,arroba,por cento,cardinal,dólar,libra,euro,graus",
        "co.=companhia,dr.=doutor,dra.=doutora,jr.=júnior,ltd.=limitada,sr.=senhor,sra.=senhora,"
        "st.=santo",
        "a,as,o,os,ª,º",
        currencies="$£€",
        before_cents=" e ",
        longest=200,
    ),
    "pl": Language(
        "i,małpa,procent,krzyżyk,dolar,funt,euro,stopnie",
        "dr.=doktor,jr.=junior,m.=pan,p.=pani,sw.=święty,św.=święty",
        "ª,º",
        currencies="$€",
    ),
    "tr": Language(
        "ve,at,yüzde,diyez,dolar,sterlin,avro,derece",
        "b.=bay,byk.=büyük,dr.=doktor",
        ".,inci,nci,uncu,üncü",
    ),
    "ru": Language(
        "и,собака,процентов,номер,доллар,фунт,евро,градус",
        "г-жа=госпожа,г-н=господин,д-р=доктор",
        "-го,-е,-й,-ое,-ье,-я",
        thousands=",",
        currencies="$€",
        longest=180,
    ),
    "nl": Language(
        "en,bij,procent,hekje,dollar,pond,euro,graden",
        "dhr.=de heer,dr.=dokter,jhr.=jonkheer,mevr.=mevrouw",
        "de,e,ste",
        currencies="$£€",
        longest=250,
    ),
    # num2words has no Czech ordinals.
    "cs": Language(
        "a,na,procento,křížek,dolar,libra,euro,stupně",
        "dr.=doktor,ing.=inženýr,p.=pan",
        currencies="€",
        longest=185,
    ),
    "ar": Language(
        "و,على,في المئة,رقم,دولار,جنيه,يورو,درجة",
        ordinal_endings="ون,ين,ث,ر,ى",
        thousands=",",
        longest=165,
    ),
    "zh-cn": Language(thousands=","),
    "hu": Language(
        "és,kukac,százalék,kettőskereszt,dollár,font,euró,fok",
        "b.=bácsi,dr.=doktor,nőv.=nővér",
        ".,adik,edik,ik,odik,ödik,ödike",
    ),
    "ko": Language(
        "그리고,에,퍼센트,번호,달러,파운드,유로,도", ordinal_endings="번,번째,째,차", thousands=","
    ),
    "ja": Language("アンド,アット,パーセント,シャープ,ドル,ポンド,ユーロ,度", thousands=","),
    "hi": Language("और,ऐट दी रेट,प्रतिशत,हैश,डॉलर,पाउंड,यूरो,डिग्री", thousands=",", longest=150),
}


def rules_of(language: str) -> Language:
    return LANGUAGES.get(language, Language())


def language_tag(code: str) -> str:
    """The model's name for a language: en for en-US, zh-cn for zh."""
    found = re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9-]{1,16})?", code.strip().lower())
    if not found:
        raise InputError(f"language: {code[:40]!r} is not a language's code. Write en, de or vi.")
    return "zh-cn" if found[1] in ("zh", "cmn") else found[1]


def package_for(language: str, name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        extra = language.partition("-")[0]
        raise MissingExtraError(
            f"XTTS needs {name} for the language {language}. Run: {install_command(extra)}"
        ) from error


class MissingExtraError(InputError):
    """No text of the language can be read, so it is no fault of one clip."""
